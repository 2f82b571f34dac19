"""The routes that describe the server, and what holds for every route."""

import contextlib
import socket

import openai
import pytest
from anthropic.types import ModelInfo
from support.clients import anthropic_client, openai_client
from support.serving import PATIENCE


def test_status_routes(server):
    assert server.json("/health") == {"status": "ok"}
    assert server.fetch("/health", method="HEAD")[0].status == 200
    props = server.json("/props")
    assert (props["total_slots"], props["eos_token"]) == (4, "<|im_end|>")
    assert props["default_generation_settings"]["n_ctx"] == 1024
    assert props["default_generation_settings"]["params"]["temperature"] == 0.8
    assert props["chat_template"].startswith("{% for m in messages %}")
    assert "/nothing" in server.refusal("/nothing", status=404)
    assert "POST" in server.refusal("/completion", status=405)


def test_openai_client_lists_models(server):
    with openai_client(server) as client:
        assert [model.id for model in client.models.list()] == ["tiny"]
        assert client.models.retrieve("tiny").meta["n_vocab"] == 2048
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")


def test_anthropic_client_lists_models(server):
    with anthropic_client(server) as client:
        assert [(model.display_name, model.max_input_tokens) for model in client.models.list()] == [("tiny", 1024)]
    assert ModelInfo.model_validate(server.json("/v1/models/tiny")).id == "tiny"


@pytest.mark.bad_input
def test_a_body_over_the_limit_is_refused(server):
    with contextlib.closing(server.send("/completion", b"", {"Content-Length": str((64 << 20) + 1)})) as connection:
        response = connection.getresponse()
        assert response.status == 413 and b"64 MiB" in response.read()
    of_unknown_length = (b" " * (1 << 20) for _ in range(65))
    assert "64 MiB" in server.refusal("/completion", of_unknown_length, status=413)
    assert server.json("/health")


@pytest.mark.bad_input
def test_headers_over_the_limit_are_refused(server):
    assert server.json("/health", headers={"X-Filler": "a" * (58 << 10)})
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as link, link.makefile("rb") as answer:
        link.sendall(b"GET /health HTTP/1.1\r\nX-Filler: " + b"a" * (64 << 10))
        assert answer.readline().split()[1] == b"431"
