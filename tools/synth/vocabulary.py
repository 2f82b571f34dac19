"""A vocabulary of any size in which token N is byte N for N < 256."""

import itertools
import string

from .model import Key

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokenizer_keys(size: int) -> dict[str, Key]:
    """Byte-level BPE: the 256 bytes, then lower-case letter runs, then three control tokens."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_in = itertools.count(256)
    tokens = [chr(b if b in printable else next(stand_in)) for b in range(256)]
    stems, merges = [tokens[32], *string.ascii_lowercase], []
    pairs = ((stem, letter) for stem in stems for letter in string.ascii_lowercase)
    for stem, letter in itertools.islice(pairs, size - 259):
        merges.append(f"{stem} {letter}")
        stems.append(stem + letter)
        tokens.append(stem + letter)
    keys: dict[str, Key] = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": [*tokens, "<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        "token_type": [1] * (size - 3) + [3] * 3,
        "merges": merges,
        "bos_token_id": size - 3,
        "eos_token_id": size - 1,
        "add_bos_token": False,
    }
    return {f"tokenizer.ggml.{k}": v for k, v in keys.items()} | {"tokenizer.chat_template": CHATML}
