"""`hearth chat`, through pipes and on a terminal."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

GREEDY = ("-t", 1, "--temp", 0, "--ignore-eos")


@pytest.fixture
def chat(hearth, synth):
    def run(*flags, **options):
        return hearth("chat", "-m", synth("tiny-llama"), *GREEDY, *flags, **options)

    return run


def test_a_prompt_goes_through_the_template(chat, tmp_path):
    rendered = "<|im_start|>system\nbe\nbrief<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    expected = chat("-n", 12, "-no-cnv", "-p", rendered).stdout
    assert chat("-n", 12, "-sys", r"be\nbrief", "-p", "hi").stdout == expected != chat("-n", 12, "-p", "hi").stdout
    (tmp_path / "system.txt").write_bytes(b"\xef\xbb\xbfbe\r\nbrief\r\n")
    assert chat("-n", 12, "-sysf", tmp_path / "system.txt", input="hi\r\n").stdout == expected


def test_a_template_file_as_windows_saves_it(chat, tmp_path):
    (tmp_path / "t.jinja").write_bytes("Q:\r\n{{ messages[0].content }}\r\nA:".encode("utf-16"))
    expected = chat("-n", 12, "-no-cnv", "-p", "Q:\nhi\nA:").stdout
    assert chat("-n", 12, "--chat-template-file", tmp_path / "t.jinja", "-p", "hi").stdout == expected


def test_the_history_grows_until_it_is_cleared(chat):
    # The prompt is one token for each message, and an error if the last is not the one expected.
    template = "{{ raise_exception('saw ' ~ messages | map(attribute='content') | join('+')) if "
    template += "messages[-1].content == 'tell' else 'x' }}"
    flags = ("-n", 1, "-l", "65+100", "--chat-template", template, "-sys", "s")
    done = chat(*flags, input="one\n/regen\n\ntwo\\\nlines\ntell", check=False)
    assert done.stdout == "A\nA\nA\n" and "saw s+one+A+two lines+A+tell" in done.stderr
    assert "saw s+tell" in chat(*flags, input="one\n/clear\ntell\n", check=False).stderr
    assert chat(*flags, input="/exit\ntell\n").stdout == ""


def test_stop_texts_and_a_full_context(chat):
    assert chat("-p", "hi", "-l", "65+100", "-r", "AAA").stdout == "\n"
    assert "the context of 256 tokens is full" in chat("-p", "hi", "-c", 256).stderr


def read_until(terminal: int, pattern: bytes) -> bytes:
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 65536)
    return seen


def test_on_a_terminal_ctrl_c_stops_only_the_reply_and_escapes_are_not_passed_on(hearth_bin, synth):
    alternating = ("-l", "27+100", "-l", "65+100", "--frequency-penalty", 10)
    command = [
        str(word) for word in (hearth_bin, "chat", "-m", synth("tiny-llama"), *GREEDY, *alternating, "-c", 500_000)
    ]
    terminal, far_end = pty.openpty()
    process = subprocess.Popen(
        command, stdin=far_end, stdout=far_end, stderr=subprocess.DEVNULL, env=os.environ | {"TERM": "dumb"}
    )
    try:
        read_until(terminal, rb"> $")
        os.write(terminal, b"hi\n")
        seen = read_until(terminal, rb"AAAA")
        process.send_signal(signal.SIGINT)
        assert b"\x1b" not in seen + read_until(terminal, rb"\n> $")
        os.write(terminal, b"/exit\n")
        assert process.wait(120) == 0
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(far_end)
