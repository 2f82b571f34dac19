"""What a checkpoint's tokenizer files become in a converted file, and which of them are refused."""

import gguf
import pytest
from text.tiny_checkpoint import write_checkpoint

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
MODEL = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
ADDED = [
    {"id": 3, "content": "<end>", "special": True},
    {"id": 4, "content": "<turn>", "special": True},
    {"id": 5, "content": "<think>", "special": False},
    {"id": 99, "content": "<image>", "special": True},
]
TOKENIZER = {"model": MODEL, "pre_tokenizer": BYTE_LEVEL, "added_tokens": ADDED}


def test_keys(hearth, tmp_path):
    settings = {"eos_token": {"content": "<end>"}, "chat_template": "older", "model_max_length": int(1e30)}
    folder = write_checkpoint(
        tmp_path / "m", 7, tokenizer=TOKENIZER, tokenizer_config=settings, generation_config={"eos_token_id": [3, 4]}
    )
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    hearth("convert", folder, tmp_path / "m.gguf", "F16")
    keys = {name: field.contents() for name, field in gguf.GGUFReader(tmp_path / "m.gguf").fields.items()}
    expected = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": ["a", "b", "ab", "<end>", "<turn>", "<think>", "[PAD6]"],
        "token_type": [1, 1, 1, 3, 3, 4, 5],
        "merges": ["a b"],
        "eos_token_id": 3,
        "eot_token_id": 4,
        "add_bos_token": False,
    }
    assert {name: keys[f"tokenizer.ggml.{name}"] for name in expected} == expected
    assert keys["tokenizer.chat_template"] == "one\ntwo"


def split_by(pattern: str) -> dict:
    return {"pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}}, BYTE_LEVEL]}


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"type": "Unigram"}}, "'Unigram' is not plain BPE"),
        ({"model": MODEL | {"vocab": {"a": 0, "b": 0}}}, "'b' needs an id of its own"),
        ({"model": MODEL | {"vocab": {"a": 7}}}, "below the model's 7"),
        ({"model": MODEL | {"vocab": []}}, "model.vocab"),
        ({"model": MODEL | {"merges": ["ab"]}}, "merge 0"),
        ({"model": MODEL | {"merges": ["a b", [1, 2]]}}, "merge 1"),
        ({"normalizer": {"type": "Lowercase"}}, "'Lowercase'"),
        ({"pre_tokenizer": split_by("é+")}, "not a known one: \\x{E9}+"),
        ({"pre_tokenizer": None}, "neither a byte-level nor"),
        ({"added_tokens": [{"id": -1, "content": "x"}]}, "added token"),
    ],
)
def test_refused(hearth, tmp_path, change, cause):
    done = hearth("tokenize", "-m", write_checkpoint(tmp_path, 7, tokenizer=TOKENIZER | change), "-p", "a", check=False)
    assert done.returncode != 0
    assert "tokenizer.json" in done.stderr
    assert cause in done.stderr


@pytest.mark.bad_input
def test_missing_or_cut_short(hearth, tmp_path):
    command = ("tokenize", "-m", write_checkpoint(tmp_path, 7), "-p", "a")
    assert "neither tokenizer.json nor tokenizer.model" in hearth(*command, check=False).stderr
    (tmp_path / "tokenizer.model").write_bytes(b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\x7f")
    assert "cut short" in hearth(*command, check=False).stderr
    (tmp_path / "tokenizer.json").write_text('{\n"model": {')
    assert "tokenizer.json: invalid JSON at line 2" in hearth(*command, check=False).stderr
