"""Hearth's ids against llama.cpp's published pairs, Hugging Face's tokenizers and SentencePiece."""

import json
import random
import struct
import subprocess
import unicodedata
from pathlib import Path

import pytest
from text.tiny_checkpoint import write_checkpoint

WORDS = """
the The THE quick brown_fox camelCaseName HTTPServer it's I'LL we'Ve don’t 'ſ
0 12 345 67890 3.14 ½ ٣٤ Ⅻ ! ?! ... -> // /* */ $x #1 ( ) </ <s <|im_ |> \\ " ` ▁ ▁▁
naïve Straße ǅungla Привет Ελλάς 你好世界 こんにちは カタカナ 한국어 مرحبا नमस्ते ภาษาไทย ！ 。 🙂 👩\u200d👧
"""
FRAGMENTS = [
    *WORDS.split(),
    *["e\u0301", "\u0323\u0307", "q\u0307\u0323", "\u212b", "\u0958", "\u1112\u1161\u11ab", "\uac00\u11a7", "\u0344"],
    *[" "] * 25,
    *["  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n ", "\xa0", "\x85", "\u180e", "\u2028", "\u3000", "\ufeff"],
    *["\x00", "\x04", "\x1c", "\x7f", "\U000f0000"],
]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
CASED = f"{LEAD}{UPPER}*{LOWER}+TAIL|{LEAD}{UPPER}+{LOWER}*TAIL" + r"|\p{N}DIGITS| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
QWEN35 = CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
DEEPSEEK3 = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)
BYTE_LEVEL_PATTERNS = {
    "llama3": [LLAMA3],
    "qwen2": [LLAMA3.replace("{1,3}", "")],
    "qwen35": [QWEN35],
    "tekken": [CASED.replace("TAIL", "").replace("DIGITS", "")],
    "gpt-4o": [CASED.replace("TAIL", CONTRACTION + "?").replace("DIGITS", "{1,3}")],
    "deepseek-v3": [r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK3],
}

# Each vocabulary with a control token that swallows no white space, to part the cases within one run.
PUBLISHED = dict.fromkeys(["falcon", "gpt-2", "mpt", "qwen2", "qwen35", "refact", "starcoder"], "<|endoftext|>") | {
    "command-r": "<BOS_TOKEN>",
    "deepseek-coder": "<｜begin▁of▁sentence｜>",
    "deepseek-llm": "<｜begin▁of▁sentence｜>",
    "gemma-4": "<bos>",
    "llama-bpe": "<|begin_of_text|>",
    "llama-spm": "<s>",
    "phi-3": "<s>",
}


def varied_text(seed: int, markers: tuple[str, ...] = (), count: int = 20000) -> str:
    return "".join(random.Random(seed).choices([*FRAGMENTS, *markers], k=count))


@pytest.fixture
def tokenize(hearth, tmp_path):
    def run(model: Path, text: str, *flags: str) -> list[int]:
        path = tmp_path / "text"
        path.write_bytes(text.encode())
        return json.loads(hearth("tokenize", "-m", model, "-f", path, "--ids", *flags).stdout)

    return run


def without_nfc(vocabulary: Path, copy: Path) -> Path:
    data, name = vocabulary.read_bytes(), b"tokenizer.ggml.normalizer.nfc"
    (key_count,) = struct.unpack_from("<Q", data, 16)
    key = struct.pack("<Q", len(name)) + name + struct.pack("<I?", 7, False)
    copy.write_bytes(data[:16] + struct.pack("<Q", key_count + 1) + key + data[24:] + bytes(32))
    return copy


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_pairs(tokenize, llama_cpp_source, tmp_path, name):
    vocabulary, separator = llama_cpp_source / "models" / f"ggml-vocab-{name}.gguf", PUBLISHED[name]
    texts = Path(f"{vocabulary}.inp").read_bytes().decode().removesuffix("\n__ggml_vocab_test__\n")
    cases = texts.split("\n__ggml_vocab_test__\n")
    answers = Path(f"{vocabulary}.out").read_text().splitlines()
    assert len(cases) == len(answers) > 40
    if name == "qwen35":
        # Three of these pairs were recorded without the NFC step that Qwen's own tokenizer has.
        assert sum(not unicodedata.is_normalized("NFC", case) for case in cases) == 3
        vocabulary = without_nfc(vocabulary, tmp_path / "vocabulary.gguf")
    ids = tokenize(vocabulary, "".join(separator + case for case in cases), "--no-bos")
    assert ids == [token for answer in answers for token in [ids[0], *map(int, answer.split())]]


@pytest.mark.slow
def test_real_model(tokenize, real_model):
    tokenizers = pytest.importorskip("tokenizers")
    own = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    text = varied_text(1, ("<|im_start|>", "<|endoftext|>"), 100000)
    assert tokenize(real_model, text) == own.encode(text).ids


def train(family: str):
    """A tokenizer that is set up as the family's is, with a small vocabulary learnt from the varied text."""
    tk = pytest.importorskip("tokenizers")
    steps, normalizers = tk.pre_tokenizers, tk.normalizers
    byte_level = family in BYTE_LEVEL_PATTERNS
    own = tk.Tokenizer(tk.models.BPE(ignore_merges=family in ("llama3", "tekken"), byte_fallback=not byte_level))
    # Learning without the family's rule gives merges across its words, which a wrong cut would then use.
    own.pre_tokenizer = steps.ByteLevel(False, use_regex=False) if byte_level else steps.Metaspace(split=False)
    alphabet = steps.ByteLevel.alphabet() if byte_level else []
    byte_tokens = [] if byte_level else [f"<0x{byte:02X}>" for byte in range(256)]
    options = {"vocab_size": 3000, "initial_alphabet": alphabet, "special_tokens": byte_tokens, "show_progress": False}
    lessons = [varied_text(seed, count=20).replace("\x00", "").replace("🙂", "") for seed in range(1000)]
    own.train_from_iterator(lessons, tk.trainers.BpeTrainer(**options))
    own = tk.Tokenizer.from_str(json.dumps(json.loads(own.to_str()) | {"added_tokens": [], "pre_tokenizer": None}))

    if byte_level:
        cuts = [steps.Split(tk.Regex(pattern), "isolated") for pattern in BYTE_LEVEL_PATTERNS[family]]
        own.pre_tokenizer = steps.Sequence([*cuts, steps.ByteLevel(False, use_regex=False)])
        own.normalizer = normalizers.NFC() if family.startswith("qwen") else None
    elif family == "mistral":
        own.pre_tokenizer = steps.Metaspace(prepend_scheme="first", split=False)
    else:
        prefix = [normalizers.Prepend("▁")] if family == "llama2" else []
        own.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    own.add_special_tokens(["<s>", "</s>", tk.AddedToken("<|user|>", lstrip=True, rstrip=True, normalized=False)])
    own.add_tokens([tk.AddedToken("<think>", normalized=False)])
    own.post_processor = tk.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", own.token_to_id("<s>"))])
    return own


def checkpoint_for(own, folder: Path) -> Path:
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    return write_checkpoint(
        folder, own.get_vocab_size() + 5, tokenizer=json.loads(own.to_str()), tokenizer_config=names
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", [*BYTE_LEVEL_PATTERNS, "llama2", "mistral", "gemma"])
def test_tokenizer_json(tokenize, tmp_path, family):
    own = train(family)
    text = "first" + varied_text(5000, ("</s>", "<|user|>", "<think>"))
    assert tokenize(checkpoint_for(own, tmp_path / "model"), text) == own.encode(text).ids


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama3", "qwen35", "llama2", "gemma"])
def test_llama_cpp_reads_the_converted_vocabulary(hearth, llama_cpp, tmp_path, family):
    own, converted = train(family), tmp_path / "model.gguf"
    hearth("convert", checkpoint_for(own, tmp_path / "model"), converted, "F16")
    text = "The quick brown_fox said 345 你好世界 🙂</s>it's<think>"
    command = [llama_cpp("llama-tokenize"), "-m", converted, "-p", text, "--ids", "--log-disable"]
    assert json.loads(subprocess.check_output(command)) == own.encode(text).ids


@pytest.mark.slow
def test_tokenizer_model(tokenize, hearth, tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    path = write_checkpoint(tmp_path / "model", 1000) / "tokenizer.model"
    with path.open("wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(varied_text(seed, count=20).replace("▁", "") for seed in range(500)),
            model_writer=out,
            model_type="bpe",
            vocab_size=1000,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            user_defined_symbols=["<think>"],
            minloglevel=2,
            num_threads=1,
        )
    text = varied_text(5000)
    assert tokenize(path.parent, text) == sentencepiece.SentencePieceProcessor(str(path)).encode(text, add_bos=True)

    path.write_bytes(path.read_bytes()[:-3])
    assert "cut short" in hearth("tokenize", "-m", path.parent, "-p", "a", check=False).stderr
