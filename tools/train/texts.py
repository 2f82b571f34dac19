"""Turns a folder of text into everything of a checkpoint but its weights, and the tokens to train on."""

import json
import random
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

VOCABULARY, LAYERS = 8192, 16
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "eos_token": "<|im_end|>",
    "pad_token": "<|endoftext|>",
    "add_bos_token": False,
    "chat_template": "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}",
}
CONFIG = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "eos_token_id": MARKERS.index("<|im_end|>"),
    "tie_word_embeddings": True,
    "max_position_embeddings": 4096,
    "hidden_size": 320,
    "intermediate_size": 768,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "num_hidden_layers": LAYERS,
    "mtp_num_hidden_layers": 1,
    "full_attention_interval": 4,
    "layer_types": ["linear_attention" if (i + 1) % 4 else "full_attention" for i in range(LAYERS)],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}


def learn_tokenizer(documents: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(WORDS), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=MARKERS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return tokenizer


def prepare(texts: Path, model: Path) -> None:
    documents = [part for path in sorted(texts.glob("*.txt")) for part in path.read_text("utf-8").split("\f")]
    if not documents:
        raise SystemExit(f"{texts} holds no *.txt file")
    random.Random(0).shuffle(documents)
    tokenizer = learn_tokenizer(documents[::4])
    end = MARKERS.index("<|endoftext|>")
    tokens = np.concatenate([np.array([*e.ids, end], np.uint16) for e in tokenizer.encode_batch_fast(documents)])
    model.mkdir(parents=True, exist_ok=True)
    np.save(model / "tokens.npy", tokens)
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps(TOKENIZER_CONFIG, indent=1))
    (model / "config.json").write_text(json.dumps(CONFIG, indent=1))
    print(f"{len(documents)} documents, {len(tokens)} tokens")
