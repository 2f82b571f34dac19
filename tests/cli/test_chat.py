"""`hearth chat`, through pipes and on a terminal."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess

import pytest
from support.serving import PATIENCE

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


def test_a_model_that_cannot_shift_answers_without(hearth, synth):
    done = hearth("chat", "-m", synth("tiny-qwen35"), *GREEDY, "--context-shift", "-p", "hi", "-n", 2, "-l", "65+100")
    assert done.stdout == "AA\n" and "--context-shift has no effect" in done.stderr


def read_until(terminal: int, pattern: bytes) -> bytes:
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([terminal], [], [], PATIENCE)[0], seen
        seen += os.read(terminal, 65536)
    return seen


@pytest.fixture
def on_terminal(hearth_bin, synth, tmp_path):
    """Gives the process and its terminal, at the first prompt. The process must end with status 0."""

    @contextlib.contextmanager
    def start(*flags, kind="dumb"):
        command = [str(word) for word in (hearth_bin, "chat", "-m", synth("tiny-llama"), *GREEDY, *flags)]
        env = os.environ | {"TERM": kind, "NO_COLOR": "", "HOME": str(tmp_path)}
        terminal, far_end = pty.openpty()
        # In a session of its own, since libedit passes Ctrl-C on to its whole process group.
        process = subprocess.Popen(
            command, stdin=far_end, stdout=far_end, stderr=far_end, env=env, start_new_session=True
        )
        try:
            read_until(terminal, rb"> $")
            yield process, terminal
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            process.wait()
            os.close(terminal)
            os.close(far_end)

    return start


def test_on_a_terminal_ctrl_c_stops_only_the_reply_and_escapes_are_not_passed_on(on_terminal):
    with on_terminal("-l", "27+100", "-l", "65+100", "--frequency-penalty", 10, "-c", 500_000) as (process, terminal):
        os.write(terminal, b"hi\n")
        seen = read_until(terminal, rb"AAAA")
        process.send_signal(signal.SIGINT)
        assert b"\x1b" not in seen + read_until(terminal, rb"\n> $")
        os.write(terminal, b"/exit\n")


def test_ctrl_c_at_the_prompt_leaves_cleanly(on_terminal):
    with on_terminal() as (process, terminal):
        os.write(terminal, b"half")
        read_until(terminal, rb"half")
        process.send_signal(signal.SIGINT)


def test_a_line_can_be_recalled_and_edited(on_terminal):
    template = "{{ raise_exception('saw ' ~ messages[-1].content ~ '.') }}"
    with on_terminal("--chat-template", template, kind="xterm") as (_, terminal):
        os.write(terminal, b"cat\n")
        read_until(terminal, rb"(?s)saw cat\..*> $")
        os.write(terminal, b"\x1b[A\x1b[Dr\n")  # up, left
        read_until(terminal, rb"(?s)saw cart\..*> $")
        os.write(terminal, b"/exit\n")


# The reply is reasoning until the budget closes it.
THINKING = (
    "{% for m in messages %}{% if m.content == 'tell' %}{{ raise_exception(messages[1].reasoning_content ~ '/' ~ "
    "messages[1].content) }}{% elif m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}{% endfor %}{% if add_generation_prompt %}<think>\n{% endif %}"
)
THINKS = ("--chat-template", THINKING, "--reasoning-budget", 3, "-l", "65+100", "-n", 30)


def test_reasoning_is_kept_apart(chat, on_terminal):
    done = chat(*THINKS, input="hi\ntell\n", check=False)
    assert re.fullmatch(r"A{9,}\n", done.stdout) and done.stderr.startswith("AAA\n")
    assert f"AAA/{done.stdout.strip()}" in done.stderr
    with on_terminal(*THINKS, kind="xterm") as (_, terminal):
        os.write(terminal, b"hi\n")
        assert re.search(rb"(\x1b\[2mA+\x1b\[22m)+\s+A{9}", read_until(terminal, rb"(?s)A{9}.*> $"))
        os.write(terminal, b"/exit\n")


def test_sampler_flags_reach_the_reply(chat):
    flags = ("-p", "hi", "-n", 12, "-l", "65+100", "-l", "66+90")
    assert chat(*flags).stdout == "A" * 12 + "\n"
    assert "B" in chat(*flags, "--dry-multiplier", 50).stdout
    assert chat(*flags, "--grammar", 'root ::= "C"+').stdout == "C" * 12 + "\n"
    assert "'kft' names no sampler" in chat(*flags, "--sampler-seq", "kft").stderr
