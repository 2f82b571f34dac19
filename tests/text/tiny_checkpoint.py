"""The smallest Llama checkpoint, to carry a tokenizer under test."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH = 32


def write_checkpoint(folder: Path, vocabulary_size: int, **json_files: object) -> Path:
    """Writes the model, and NAME.json for each keyword."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": vocabulary_size,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {"embed_tokens": (vocabulary_size, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}": (WIDTH, WIDTH) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    tensors = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    for name, content in ({"config": config} | json_files).items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
