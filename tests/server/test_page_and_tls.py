"""How the server is reached: the page's files, a prefix, and TLS."""

import contextlib
import http.client
import json
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
from support.serving import PATIENCE, force, wait_until

WEB = Path(__file__).resolve().parents[2] / "src/page/web"


def test_the_page_and_its_parts_come_with_a_strict_policy_and_need_no_key(start):
    with start("--api-key", "k") as server:
        files = {f"/{file.name}": file for file in WEB.iterdir()} | {"/": WEB / "index.html"}
        for path, file in files.items():
            response, body = server.fetch(path)
            policy = response.getheader("Content-Security-Policy")
            assert body == file.read_bytes() and response.getheader("X-Content-Type-Options") == "nosniff"
            assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy
        assert server.fetch("/")[0].getheader("Content-Type").startswith("text/html")


def test_without_the_page_and_slots(start):
    with start("--no-webui", "--no-slots") as server:
        assert server.refusal("/", status=404) and "--no-slots" in server.refusal("/slots", status=404)


def test_a_prefix_comes_before_every_route(start):
    with start("--api-prefix", "/my/llm/", "-a", "m") as server:
        assert server.json("/my/llm/v1/models/m")["id"] == "m" and server.fetch("/my/llm/")[0].status == 200
        response, _ = server.fetch("/my/llm")
        assert (response.status, response.getheader("Location")) == (302, "/my/llm/")
        for path in ("/", "/health", "/my/llmhealth", "/my"):
            assert server.refusal(path, status=404)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with two keys and their certificates, for 127.0.0.1."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    folder = tmp_path_factory.mktemp("pem")
    for name in "ab":
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
        command += f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def test_tls(start, pem):
    (pem / "windows.key").write_bytes(b"\xef\xbb\xbf" + (pem / "a.key").read_bytes().replace(b"\n", b"\r\n"))
    trust = ssl.create_default_context(cafile=pem / "a.crt")
    flags = ("--ssl-key-file", pem / "windows.key", "--ssl-cert-file", pem / "a.crt", "-np", 1, "-c", 500_000)
    with start(*flags) as server:
        assert "listening on https://" in server.log()
        with pytest.raises((OSError, http.client.HTTPException)):
            server.json("/health")
        server.connect = lambda: http.client.HTTPSConnection("127.0.0.1", server.port, timeout=PATIENCE, context=trust)
        server.hold_slot().close()
        with contextlib.closing(server.send("/completion", {"prompt": "x", "ignore_eos": True})):
            wait_until(lambda: server.json("/slots")[0].get("id_task") == 1)
        assert json.loads(server.fetch("/completion", {"prompt": "x"} | force(65))[1])["content"] == "A"


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("key", "certificate", "message"),
    [("b.key", "a.crt", "not a pair"), ("a.crt", "a.key", "a.crt is not PEM"), ("a.key", "c.crt", "c.crt")],
)
def test_a_wrong_key_or_certificate(hearth, pem, key, certificate, message):
    flags = ("-m", "x", "--port", 0, "--ssl-key-file", key, "--ssl-cert-file", certificate)
    done = hearth("serve", *flags, check=False, cwd=pem)
    assert done.returncode == 1 and message in done.stderr
