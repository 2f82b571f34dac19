"""Keys, and the checks that keep foreign web pages from a server without one. Only the headers name other sites."""

import pytest


@pytest.mark.parametrize("host", ["localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:8080", "app.localhost"])
def test_local_names_are_served(server, host):
    assert server.json("/props", headers={"Host": host})


@pytest.mark.parametrize(
    "host",
    ["example.com", "localhost.example.com:8080", "127.0.0.1.example.com", "localhost:1@example.com", "nas.local"],
)
def test_other_names_are_refused(server, host):
    assert "Host" in server.refusal("/props", headers={"Host": host, "Origin": f"http://{host}"}, status=403)


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://localhost.example.com", "http://192.0.2.1"])
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_a_foreign_page_is_refused(server, origin, method):
    response, body = server.fetch("/tokenize", {"content": "a"}, {"Origin": origin}, method)
    assert response.status == 403 and b"--cors-origins" in body
    assert response.getheader("Access-Control-Allow-Origin") is None


def test_an_image_or_link_on_a_foreign_page_reaches_only_the_page_and_health(server):
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert "another site" in server.refusal("/props", headers=foreign, status=403)
    assert server.fetch("/", headers=foreign)[0].status == 200 and server.json("/health", headers=foreign)
    for headers in ({"Sec-Fetch-Site": "same-origin"}, foreign | {"Origin": "http://localhost:3000"}):
        assert server.json("/props", headers=headers)


def test_flags_allow_other_names_and_pages(start):
    with start("--cors-origins", "https://a.example,https://b.example/", "--allow-host", "c.example") as server:
        for origin in ("https://a.example", "https://b.example", "http://localhost:3000"):
            headers = {"Origin": origin, "Access-Control-Request-Headers": "content-type"}
            response, _ = server.fetch("/completion", headers=headers, method="OPTIONS")
            assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (204, origin)
            assert response.getheader("Access-Control-Allow-Headers") == "content-type"
        assert server.json("/props", headers={"Host": "c.example:80", "Origin": "http://c.example:80"})
        assert server.refusal("/props", headers={"Origin": "https://a.example.com"}, status=403)


def test_keys_guard_all_but_health_and_stay_out_of_the_log(start, tmp_path):
    keys = tmp_path / "keys.txt"
    keys.write_bytes(b"\xef\xbb\xbfsecret-3 \r\n# a comment\r\n\r\n")
    with start("-v", "--api-key", "secret-1,secret-2", "--api-key-file", keys) as server:
        assert server.json("/health") and server.fetch("/")[0].status == 200
        for path in ("/props", "/models", "/slots", "/slots/0", "/metrics", "/lora-adapters", "/models/load", "/no"):
            assert server.refusal(path, status=401) == "Invalid API Key"
        for wrong in ("", "secret-", "secret-11", "secret-1,secret-2", "# a comment"):
            assert server.refusal("/completion", {"prompt": "a"}, {"Authorization": f"Bearer {wrong}"}, status=401)
        for headers in ({"Authorization": "Bearer secret-1"}, {"Authorization": "bearer secret-3"}):
            assert server.json("/completion", {"prompt": "private words", "n_predict": 1}, headers)
        assert server.json("/props", headers={"X-Api-Key": "secret-2", "Host": "a.example", "Origin": "null"})
        assert server.refusal("/completion", b'{"prompt": private', {"X-Api-Key": "secret-2"})
        assert "secret" not in server.log() and "private" not in server.log()


def test_an_empty_key_does_not_leave_the_server_open(hearth, tmp_path):
    (tmp_path / "keys.txt").write_text("# none\n")
    assert "holds no key" in hearth("serve", "--api-key-file", tmp_path / "keys.txt", check=False).stderr
    assert "--api-key: the value is empty" in hearth("serve", "--api-key", "", check=False).stderr
