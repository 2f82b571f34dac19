"""The Windows zip, as unpacked, under Wine. Skipped unless HEARTH_WINDOWS_ZIP names it."""

import contextlib
import json
import os
import pty
import re
import select
import shlex
import shutil
import signal
import ssl
import subprocess
import termios
import time
from pathlib import Path

import pytest
from hub.stand_in import REPOSITORY, Hub
from support.serving import PATIENCE, serve, wait_until

JAPANESE = "私の モデル"
ASK = {"n_predict": 12, "ignore_eos": True, "temperature": 0, "return_tokens": True}
SYSTEM_LIBRARIES = {"advapi32", "bcrypt", "crypt32", "kernel32", "msvcrt", "ws2_32", "d3d12", "dxgi", "ole32"}


def on_windows(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def program(unpacked, wine_services) -> Path:
    """Stands for hearth.exe. Wine turns SIGINT into Ctrl-C."""
    script = unpacked.parent / "hearth"
    script.write_text(f'#!/bin/sh\nLC_ALL=C.UTF-8 exec wine {shlex.quote(str(unpacked / "hearth.exe"))} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def run(program):
    def to_end(*words: object, status: int = 0, stdin: bytes = b"", **env: str) -> tuple[bytes, str]:
        command = [program, *map(str, words)]
        done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | env, timeout=PATIENCE)
        assert done.returncode == status, done
        return done.stdout, done.stderr.decode()

    return to_end


@pytest.fixture
def place(synth, tmp_path):
    """Copies a model into a folder with spaces and Japanese in its name, beyond the old limit on a path's length."""

    def copy(preset: str) -> str:
        folder = tmp_path.joinpath(*[JAPANESE * 6] * 7)
        folder.mkdir(parents=True)
        return on_windows(shutil.copy(synth(preset), folder / f"{JAPANESE}.gguf"))

    return copy


def test_the_zip_needs_nothing_beside_it(unpacked):
    binaries = {path.name for path in unpacked.iterdir() if path.suffix in (".exe", ".dll")}
    assert binaries == {"hearth.exe", "libhearth-vulkan.dll", "libhearth-d3d12.dll"}
    for name in binaries:
        headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", unpacked / name], text=True)
        needed = set(re.findall(r"dll name: (\S+)\.dll", headers.lower()))
        assert "kernel32" in needed and needed <= SYSTEM_LIBRARIES, name
    licensed = {path.parent.name.rstrip("-.0123456789") for path in unpacked.glob("licences/*/*")}
    assert licensed == {"curl", "jansson", "jpeg", "microhttpd", "mingw-w", "pcre", "png", "utf8proc", "xxhash", "z"}


def test_it_serves_and_remembers_across_a_restart(program, place, hearth_bin, synth, tmp_path):
    model, prompt = place("tiny-qwen35"), "こんにちは、世界。" * 20
    flags = ("-dev", "none", "-c", 2048, "-t", 2, "--cache-dir", on_windows(tmp_path / JAPANESE))
    with serve(program, model, *flags, "--log-file", on_windows(tmp_path / "記録"), stop=signal.SIGINT) as server:
        assert server.json("/v1/models")["data"][0]["id"] == f"{JAPANESE}.gguf"
        first = server.json("/completion", ASK | {"prompt": prompt})
        assert first["timings"]["prompt_n"] > 100
        chunks = server.stream(
            "/v1/chat/completions", {"messages": [{"role": "user", "content": "é"}], "max_tokens": 3}
        )
        assert chunks[-1] == "[DONE]"
    assert b"listening on" in (tmp_path / "記録").read_bytes()

    with serve(program, model, *flags, stop=signal.SIGINT) as server:
        again = server.json("/completion", ASK | {"prompt": prompt})
    assert again["timings"]["prompt_n"] <= 8 and again["tokens"] == first["tokens"]
    with serve(hearth_bin, synth("tiny-qwen35"), "-dev", "none", "-c", 2048) as native:
        assert native.json("/completion", ASK | {"prompt": prompt})["tokens"] == first["tokens"]


def test_experts_are_streamed_from_the_file(program, place):
    model, replies = place("tiny-lfm2moe"), []
    for flags in (), ("--expert-l2-mib", 3):
        with serve(program, model, "-dev", "none", "-c", 512, "--no-cache-disk", *flags, stop=signal.SIGINT) as server:
            replies.append(server.json("/completion", ASK | {"prompt": "Hello"})["tokens"])
            uses = {tier["name"]: tier["uses"] for tier in server.json("/experts")["tiers"]}
    assert uses["file"] > 0 and replies[0] == replies[1]


def test_a_client_that_leaves_frees_its_slot_and_a_taken_port_is_refused(program, run, synth):
    flags = ("-dev", "none", "-c", 60000, "-np", 1, "--no-cache-disk")
    with serve(program, synth("tiny-llama"), *flags, stop=signal.SIGINT) as server:
        with contextlib.closing(server.send("/completion", {"prompt": "x", "ignore_eos": True})):
            wait_until(lambda: server.json("/slots")[0]["is_processing"])
        wait_until(lambda: not server.json("/slots")[0]["is_processing"])
        assert server.metrics()["tokens_predicted_total"] < 50000
        assert "already in use" in run("serve", "-m", synth("tiny-llama"), "--port", server.port, status=1)[1]


def test_arguments_variables_and_pipes_keep_their_bytes(run, hearth, place, synth):
    def native(text: str) -> bytes:
        return hearth("tokenize", "-m", synth("tiny-llama"), "--ids", "-p", text, "--no-escape").stdout.encode()

    model, text = place("tiny-llama"), '日本語 "é" *.* 🔥\\'
    assert run("tokenize", "-m", model, "--ids", "-p", text, "--no-escape")[0] == native(text)
    piped = run("tokenize", "--ids", "--stdin", "--no-escape", stdin="語\x1a!".encode(), LLAMA_ARG_MODEL=model)
    assert piped[0] == native("語\x1a!")
    assert "ない.gguf: No such file" in run("info", "-m", "ない.gguf", status=1)[1]


def make_certificate(path: Path) -> Path:
    """For localhost, with its key in the file PATH.key."""
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-keyout", f"{path}.key", "-out", path], check=True, capture_output=True)
    return path


def test_a_download_over_tls_is_checked_resumed_and_kept(run, synth, tmp_path):
    """Wine's Schannel checks no certificate by itself, so the authority is named, and libcurl has it checked."""
    certificate, stranger = make_certificate(tmp_path / "証明書.pem"), make_certificate(tmp_path / "other.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, f"{certificate}.key")
    hub = Hub(tls)
    hub.files, hub.faults = {"a modèl-Q4_K_M.gguf": synth("tiny-llama").read_bytes()}, ["cut"]
    endpoint = hub.address.replace("127.0.0.1", "localhost")
    env = {"HF_ENDPOINT": endpoint, "HF_HOME": on_windows(tmp_path / JAPANESE), "no_proxy": "*", "CURL_CA_BUNDLE": ""}
    command = ("tokenize", "-hf", REPOSITORY, "-p", "a")
    try:
        assert "schannel" in run(*command, status=1, **env, SSL_CERT_FILE=on_windows(stranger))[1] and not hub.seen
        tokens = run(*command, **env, SSL_CERT_FILE=on_windows(certificate))[0]
        assert [seen.first_byte > 0 for seen in hub.downloads()] == [False, True]
    finally:
        hub.stop()
    assert run(*command, "--offline", **env)[0] == tokens


def test_a_console_takes_japanese_and_ctrl_c_ends_the_chat(program, hearth, synth):
    """The error about a turn that is too long shows how many tokens have arrived."""
    ours, theirs = pty.openpty()
    modes = termios.tcgetattr(theirs)
    modes[0] &= ~termios.ICRNL  # Wine does this only once a read has begun
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    flags, typed = ("-dev", "none", "-c", "64", "--no-cache-disk"), "日本語é" * 8
    refusal = hearth("chat", "-m", synth("tiny-llama"), *flags, "-p", typed, check=False).stderr
    # A session of its own, whose terminal this is.
    command = ["setsid", "--ctty", "--wait", program, "chat", "-m", synth("tiny-llama"), *flags]
    chat = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})

    def expect(pattern: str) -> None:
        shown, deadline = b"", time.monotonic() + PATIENCE
        while not re.search(pattern, re.sub(r"\x1b\[[?\d;]*[A-Za-z]", "", shown.decode(errors="replace")), re.S):
            assert time.monotonic() < deadline and chat.poll() is None, shown
            shown += os.read(ours, 4096) if select.select([ours], [], [], 0.1)[0] else b""

    try:
        expect(">")
        os.write(ours, f"{typed}\r".encode())
        expect(r"error\D*" + re.findall(r"error\D*(\d+)", refusal)[0] + r"\D.*>")
        time.sleep(1)  # the prompt shows before the read begins, and under Wine a Ctrl-C that early can be lost
        os.write(ours, b"\x03")
        assert chat.wait(PATIENCE) == 0
    finally:
        chat.kill()
        chat.wait()
        os.close(ours)
        os.close(theirs)


def test_the_best_cpu_kernels_pass_a_sample_of_the_selftest(run):
    assert re.search(rb"[1-9]\d* passed, 0 failed", run("selftest", "-dev", "CPU", "--filter", "/rows=9,layer/Q4_K")[0])


def test_the_vulkan_module_passes_a_sample_of_the_selftest(run):
    if not os.environ.get("DISPLAY") or "VK_ICD_FILENAMES" not in os.environ:
        pytest.skip("Wine reaches Vulkan only with an X server, and VK_ICD_FILENAMES must name a driver")
    assert "Vulkan0" in [device["name"] for device in json.loads(run("devices", "-o", "json")[0])]
    report = run("selftest", "-dev", "Vulkan0:best", "--filter", "project/Q4_K/norm-glu,attend/F16/stored,pick/ties")[0]
    assert re.search(rb"[1-9]\d* passed, 0 failed", report)
