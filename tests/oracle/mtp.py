"""What an MTP block should give, from transformers' own layers: it has no class for the block itself.

cd tests && python -m oracle.mtp [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import tiny
from oracle.make_fixtures import FIXTURES, transformers_model
from oracle.tiny_configs import CONFIGS
from oracle.tiny_shapes import block_config

NAMES = ["qwen35", "qwen35moe-wrapped", "qwen4exp-wrapped", "glm4moe", "deepseek3", "glm5-next-wrapped"]
FIRST_ROW, DEPTH = 60, 3  # the drafts cross from one page into the next
ROWS = range(FIRST_ROW, FIRST_ROW + 8)


def decoder(config: dict, tensors: dict[str, np.ndarray]):
    with tempfile.TemporaryDirectory() as folder:
        return transformers_model(tiny.write_plain(Path(folder), config, tensors))


def plain_residual(config: dict) -> dict[str, np.ndarray]:
    """Hyper-connections of one stream that do what a residual does."""
    parts = {"fn": np.zeros((3, config["hidden_size"])), "base": [50, 0, 0], "scale": [1, 1, 1]}
    return {f"model.layers.0.hc_{site}_{part}": np.float32(parts[part]) for site in ("attn", "ffn") for part in parts}


def through_gated_streams(name: str) -> np.ndarray:
    """Hooks give the block's layer its streams, and take each model's as they leave the last layer."""
    import torch

    config, tokens = CONFIGS[name], torch.tensor(tiny.tokens())
    main, own = tiny.weights(config), tiny.block_weights(config)
    parts = {f"model.{key}".replace(".layer.", ".layers.0."): own[key] for key in own if key[:5] in ("layer", "hyper")}
    ends = {key: values for key, values in main.items() if ".layers." not in key}
    model, block, held = decoder(config, main), decoder(block_config(config), ends | parts), {}
    for each in (model, block):
        each.model.hyper_connection_mixer.register_forward_pre_hook(lambda _, args: held.update(out=args[0][0]))
    block.model.layers[0].register_forward_pre_hook(lambda _, _args: (held["in"][None],))

    def projected(x, norm_key: str, key: str):
        width = config["hidden_size"]
        norm = type(model.model.hyper_connection_mixer.hc_norm)(x.shape[1], width, config["rms_norm_eps"])
        norm.weight.data = torch.tensor(own[f"{norm_key}.weight"])
        return norm(x).unflatten(1, (-1, width)) @ torch.tensor(own[f"{key}.weight"]).T

    with torch.no_grad():
        embedded = projected(model.model.embed_tokens(tokens), "enorm", "fc_embedding")
        model(tokens[None], use_cache=False)
        final, logits = held["out"], []
        for row in ROWS:
            states = torch.cat([torch.zeros_like(final[:1]), final[:row]])
            for _ in range(DEPTH):
                held["in"] = (embedded[: len(states)] + projected(states, "hnorm", "fc_hidden")).flatten(1)
                logits.append(block(tokens[None, : len(states)], use_cache=False).logits[0, -1])
                states = torch.cat([states, held["out"][-1:]])
        return torch.stack(logits).numpy()


def transformers_logits(name: str) -> np.ndarray:
    """For each of ROWS and each depth. The block is a model of one layer, which is given its inputs as embeddings."""
    import torch

    if name.startswith("qwen4exp"):
        return through_gated_streams(name)
    config, tokens = CONFIGS[name], torch.tensor(tiny.tokens())
    main, own = tiny.weights(config), tiny.block_weights(config)
    layer = {f"model.layers.0.{key.removeprefix('layer.')}": own[key] for key in own if key.startswith("layer.")}
    if config["model_type"] == "glm5_next_text":
        layer |= plain_residual(config)
    ends = {key: values for key, values in main.items() if ".layers." not in key}
    model = decoder(config, main)
    block = decoder(block_config(config), ends | layer | {"model.norm.weight": own["norm.weight"]})

    def normed(x, key: str):
        norm = type(model.get_decoder().norm)(config["hidden_size"], config["rms_norm_eps"])
        norm.weight.data = torch.tensor(own[key])
        return norm(x)

    with torch.no_grad():
        embedded = normed(model.get_input_embeddings()(tokens), "enorm.weight")
        final = model.get_decoder()(tokens[None], use_cache=False).last_hidden_state[0]
        logits = []
        for row in ROWS:
            states = torch.cat([torch.zeros_like(final[:1]), final[:row]])
            for _ in range(DEPTH):
                both = torch.cat([embedded[: len(states)], normed(states, "hnorm.weight")], dim=1)
                mixed = both @ torch.tensor(own["eh_proj.weight"]).T
                state = block.get_decoder()(inputs_embeds=mixed[None], use_cache=False).last_hidden_state[0, -1:]
                states = torch.cat([states, state])
                logits.append(model.lm_head(state)[0])
        return torch.stack(logits).numpy()


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        np.save(FIXTURES / f"{name}-mtp.npy", transformers_logits(name).astype(np.float16))
