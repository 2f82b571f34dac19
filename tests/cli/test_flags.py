"""The parser: llama.cpp's names and variables, notices, refusals and help."""

import json
import re
from pathlib import Path

import pytest
from support.tables import FLAG_NAMES, FLAG_TABLE

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = ["serve", "chat", "info", "convert", "bench", "perplexity", "tokenize", "devices", "selftest"]


@pytest.fixture
def info(hearth, synth):
    def run(*flags, **options):
        return json.loads(
            hearth("info", "-m", synth("tiny-llama"), "-dev", "reference", "-o", "json", *flags, **options).stdout
        )

    return run


def test_help_and_version(hearth):
    assert re.fullmatch(r"hearth \d+\.\d+\.\d+\n", hearth("--version").stdout)
    assert re.findall(r"^  (\w+)", hearth("--help").stdout, re.MULTILINE) == COMMANDS
    assert hearth(check=False).returncode == 2
    for command in COMMANDS:
        text = hearth(command, "--help").stdout
        assert text.startswith(f"Usage: hearth {command}") and text.count("\n") < 60


def test_the_manual_has_every_flag_and_variable():
    manual = "".join(
        (ROOT / "docs" / name).read_text()
        for name in ("commands.md", "api.md", "drafts.md", "experts.md", "images.md", "stages.md")
    )
    names = [name for names in FLAG_NAMES for name in names.split()[:2]]
    names += re.findall(r'"LLAMA_(?:ARG_)?(\w+)"', FLAG_TABLE)
    assert len(names) > 150
    assert [name for name in names if not re.search(rf"[`_]{re.escape(name)}[ `]", manual)] == []


def test_a_flag_beats_its_variable(info):
    variables = {"LLAMA_ARG_CTX_SIZE": "many", "LLAMA_ARG_CACHE_TYPE_K": "q8_0", "LLAMA_ARG_HF_REPO": "not/used"}
    chosen = info("--ctx_size=768", env=variables)
    assert (chosen["context"], chosen["key_type"]) == (768, "q8_0")


def test_the_smaller_batch_flag_counts(info):
    assert [info(*flags)["batch_rows"] for flags in (["-b", 2048, "-ub", 64], ["-b", 32, "-ub", 64])] == [64, 32]


def test_a_named_device_that_gets_no_layer_has_a_notice(hearth, synth):
    done = hearth("perplexity", "-m", synth("tiny-llama"), "-dev", "reference", "-ngl", 0, "-p", "abcdefgh", "-c", 4)
    assert "-ngl 0 leaves reference unused: every layer runs on the CPU" in done.stderr


def test_overrides_split_at_commas_outside_their_text(info):
    changed = info("--override-kv", "general.name=str:a, b,llama.context_length=int:777")
    assert (changed["name"], changed["trained_context"]) == ("a, b", 777)


def test_a_llama_server_command_line_gets_notices(hearth):
    flags = "-ngl 99 -t 4 -c 24576 --parallel 1 -ctk q8_0 -ctv q8_0 -fa on --jinja --no-mmap --load-mode none -b 2048 "
    flags += "-ub 512 --alias x --mirostat 0 --dry-multiplier 0.00 --chunks 3 --port 0"
    *notices, last = hearth("serve", *flags.split(), check=False).stderr.splitlines()
    named = [re.match(r"hearth: (\S+) has no effect: ", line)[1] for line in notices]
    assert named == ["-fa", "--jinja", "--no-mmap", "--load-mode", "--chunks"]
    assert "name a model with -m" in last


def test_the_flags_of_the_log_hold_for_the_notices_of_other_flags(hearth, tmp_path):
    assert hearth("devices", "--mlock", "--log-disable").stderr == ""
    done = hearth("info", "--mlock", "--port", 1, "--log-file", tmp_path / "log", check=False)
    assert re.fullmatch(r"hearth: --mlock has .*\nhearth: --port has .*\nhearth: error: name a .*\n", done.stderr)
    assert (tmp_path / "log").read_text() == done.stderr


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sevre", "unknown command 'sevre'; did you mean serve?"),
        ("-m x", "a command comes first, as in `hearth serve -m ...`"),
        ("serve --ctx-szie 1", "unknown flag --ctx-szie; did you mean --ctx-size?"),
        ("serve --ctx 1", "unknown flag --ctx; did you mean --ctx-size?"),
        ("serve -port 1", "unknown flag -port; did you mean --port?"),
        ("serve --zzzzzz=secret", "unknown flag --zzzzzz; see `hearth serve --help`"),
        ("serve -c", "-c needs a value"),
        ("serve -c 4k", "-c: '4k' is not a whole number from 0 to 16777216"),
        ("serve --port 65536", "--port: '65536' is not a whole number from 0 to 65535"),
        ("chat --top-p 0,9", "--top-p: '0,9' is not a number from 0 to 1"),
        ("chat --top-p nan", "--top-p: 'nan' is not a number from 0 to 1"),
        ("chat -ctk q5_1", "-ctk: 'q5_1' is not one of f16|bf16|f32|q8_0|q4_0"),
        ("serve --control-vector a.gguf", "--control-vector: a control vector is not supported"),
        ("serve --lora a.gguf,", "--lora: a path is empty"),
        ("serve --lora-scaled a.gguf", "--lora-scaled: 'a.gguf' is not PATH:SCALE, with a scale from -1000 to 1000"),
        ("serve --lora-scaled a:nan", "--lora-scaled: 'a:nan' is not PATH:SCALE, with a scale from -1000 to 1000"),
        ("serve --model-dir x", "unknown flag --model-dir; did you mean --models-dir?"),
        ("serve model.gguf", "unexpected 'model.gguf'; usage: hearth serve -m MODEL [FLAGS]"),
        ("convert a b", "usage: hearth convert IN OUT.gguf TYPE"),
        ("bench -p 1,x", "-p: 'x' is not a whole number from 0 to 16777216, or a range of them"),
        ("bench -p 0-8*2", "-p: '0-8*2' is not a whole number from 0 to 16777216, or a range of them"),
        ("bench -p 1-99", "-p: a list may have up to 64 numbers"),
    ],
)
def test_a_wrong_command_line(hearth, words, message):
    done = hearth(*words.split(), check=False)
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"hearth: error: {message}\n")


@pytest.mark.parametrize("command", ["serve", "chat", "info", "bench", "perplexity"])
def test_an_unsupported_variable_is_an_error(hearth, command):
    assert "LLAMA_ARG_RPC: llama.cpp's RPC" in hearth(command, env={"LLAMA_ARG_RPC": "a:1"}, check=False).stderr
    done = hearth(command, env={"LLAMA_ARG_STATIC_PATH": "www"}, check=False)
    assert done.stderr == "hearth: error: LLAMA_ARG_STATIC_PATH: serving a folder's files is not supported\n"
