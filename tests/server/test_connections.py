"""Clients that wait and leave, and a server that stops."""

import contextlib
import resource
import signal
import socket

import pytest
from support.serving import PATIENCE, events, force, wait_until

# With one conversation at a time, this request holds the model for hours unless it is stopped.
ENDLESS = {"prompt": "x", "ignore_eos": True}
ONE_AT_A_TIME = ("-np", 1, "-c", 500_000)


def test_a_waiting_stream_gets_headers_and_comments_until_its_turn(start):
    with start(*ONE_AT_A_TIME, "--sse-ping-interval", 1) as server:
        running = server.hold_slot()
        with contextlib.closing(server.send("/completion", {"prompt": "x", "stream": True} | force(65))) as waiting:
            response = waiting.getresponse()
            assert response.status == 200 and response.read(3) == b":\n\n"
            running.close()
            assert events(response.read())[0]["content"] == "A"


def test_headers_do_not_wait_for_the_first_event(start):
    with start(*ONE_AT_A_TIME, "--sse-ping-interval", -1) as server, server.hold_slot():
        waiting = server.send("/completion", {"prompt": "x", "stream": True})
        assert waiting.getresponse().status == 200
        waiting.close()


def test_a_long_wait_for_the_model_is_not_an_idle_client(start):
    with start(*ONE_AT_A_TIME, "--timeout", 1) as server:
        running = server.hold_slot()
        with contextlib.closing(server.send("/completion", {"prompt": "x"} | force(65))) as waiting:
            pings = {"prompt": "x", "stream": True, "sse_ping_interval": 1}
            with contextlib.closing(server.send("/completion", pings)) as clock:
                assert clock.getresponse().read(6) == b":\n\n:\n\n"
            running.close()
            assert b'"content":"A"' in waiting.getresponse().read()


def test_a_silent_client_is_closed(start):
    whole = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    half = b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
    with start("-c", 256, "--timeout", 1) as server, contextlib.ExitStack() as stack:
        answers = []
        for sent in (b"", whole[:20], half, whole):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE))
            link.sendall(sent)
            answers.append(stack.enter_context(link.makefile("rb")))
        assert [answer.read()[-15:] for answer in answers] == [b"", b"", b"", b'{"status":"ok"}']


def test_a_client_that_does_not_read_loses_its_slot(start):
    with start(*ONE_AT_A_TIME, "--timeout", 1) as server, server.hold_slot(n_probs=1000):
        assert server.json("/completion", {"prompt": "x"} | force(65))["content"] == "A"


def test_a_body_is_asked_for_and_may_come_in_chunks(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as link, link.makefile("rb") as answer:
        headers = "Host: localhost", "Connection: close", "Expect: 100-continue", "Transfer-Encoding: chunked"
        link.sendall("\r\n".join(["POST /detokenize HTTP/1.1", *headers, "", ""]).encode())
        assert answer.readline() == b"HTTP/1.1 100 Continue\r\n"
        link.sendall(b'5\r\n{"tok\r\na\r\nens":[65]}\r\n0\r\n\r\n')
        assert answer.read().endswith(b'{"content":"A"}')


def test_requests_past_the_queue_s_limit_are_refused(start):
    with start(*ONE_AT_A_TIME) as server, server.hold_slot():
        status, body = server.only_answer(257, "/completion", ENDLESS)
        assert status == 429 and b"256" in body


def test_a_connection_past_the_limit_is_told_so(start):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    with start("-c", 256) as server:
        with contextlib.ExitStack() as stack:
            for _ in range(1024):
                stack.enter_context(contextlib.closing(server.send("/health"))).getresponse().read()
            assert "1024 connections are open" in server.refusal("/health", status=429)
        wait_until(lambda: server.fetch("/health")[0].status == 200)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_server_and_tells_its_clients(start, stop):
    with start(*ONE_AT_A_TIME) as server, server.hold_slot() as running:
        half_sent = server.send("/completion", b"{", {"Content-Length": "100"})
        server.process.send_signal(stop)
        assert events(running.read().lstrip())[-1]["error"]["message"] == "the server is stopping"
        assert server.process.wait(PATIENCE) == 0
        half_sent.close()


def test_a_port_in_use_is_named_before_the_model_loads(server, hearth):
    done = hearth("serve", "-m", "missing.gguf", "--port", server.port, check=False)
    assert done.returncode == 1 and f"cannot listen on 127.0.0.1 port {server.port}" in done.stderr
