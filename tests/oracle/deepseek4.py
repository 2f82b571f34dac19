"""A tiny DeepSeek V4, stored as DeepSeek stores it, and what transformers makes of it. It is apart from the other tiny
models since it needs more tokens than they: two pools of 128, and many more pools of 4 than the indexer keeps.

cd tests && python -m oracle.deepseek4
"""

import functools
import math
import re
import tempfile
from pathlib import Path

import numpy as np
from oracle import mtp, tiny
from oracle.make_fixtures import FIXTURES, transformers_logits
from oracle.tiny_configs import BASE, YARN
from oracle.tiny_shapes import Shapes, linear, mlp, norms, separate_experts, under

Tensors = dict[str, np.ndarray]

CONFIG = {key: value for key, value in BASE.items() if key != "intermediate_size"} | {
    "model_type": "deepseek_v4",
    "hidden_size": 160,  # a whole tile of FP8 and a part of one
    "num_hidden_layers": 3,
    "num_nextn_predict_layers": 1,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "qk_rope_head_dim": 32,
    "q_lora_rank": 64,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 12,
    "compress_ratios": [0, 4, 128, 0],
    "compress_rope_theta": 20000.0,
    "rope_scaling": YARN | {"beta_fast": 4.0, "beta_slow": 0.5},
    "index_n_heads": 16,
    "index_head_dim": 64,
    "index_topk": 5,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 3,
    "hc_eps": 0.01,
    "num_hash_layers": 1,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 2.0,
}
QUANTIZATION = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
TOKENS = tiny.random_bytes("tokens", (280,)).tolist()
KEPT_ROWS = slice(9, None, 9)


def mixes(c: dict, site: str, logits: int, scales: int) -> Shapes:
    return {
        f"{site}_fn": (logits, c["hc_mult"] * c["hidden_size"]),
        f"{site}_base": (logits,),
        f"{site}_scale": (scales,),
    }


def compressor(c: dict, size: int, ratio: int) -> Shapes:
    width, pooled = c["hidden_size"], 2 * size if ratio == 4 else size
    shapes = linear("wkv", width, pooled) | linear("wgate", width, pooled) | norms(size, "norm")
    return under("compressor", shapes | {"ape": (ratio, pooled)})


def layer_shapes(c: dict, layer: int) -> Shapes:
    width, size, heads, rank = c["hidden_size"], c["head_dim"], c["num_attention_heads"], c["q_lora_rank"]
    ratio, grouped = c["compress_ratios"][layer], c["o_groups"] * c["o_lora_rank"]
    attention = linear("wq_a", width, rank) | norms(rank, "q_norm") | linear("wq_b", rank, heads * size)
    attention |= linear("wkv", width, size) | norms(size, "kv_norm") | {"attn_sink": (heads,)}
    attention |= linear("wo_a", heads * size // c["o_groups"], grouped) | linear("wo_b", grouped, width)
    if ratio:
        attention |= compressor(c, size, ratio)
    if ratio == 4:
        indexer = linear("wq_b", rank, c["index_n_heads"] * c["index_head_dim"])
        indexer |= linear("weights_proj", width, c["index_n_heads"]) | compressor(c, c["index_head_dim"], ratio)
        attention |= under("indexer", indexer)

    count, expert = c["n_routed_experts"], mlp(width, c["moe_intermediate_size"], ("w1", "w3", "w2"))
    experts = linear("gate", width, count) | separate_experts(count, expert) | under("shared_experts", expert)
    by_token = {"gate.tid2eid": (c["vocab_size"], c["num_experts_per_tok"])}
    experts |= by_token if layer < c["num_hash_layers"] else {"gate.bias": (count,)}

    logits = c["hc_mult"] * (c["hc_mult"] + 2)
    shapes = mixes(c, "hc_attn", logits, 3) | mixes(c, "hc_ffn", logits, 3) | norms(width, "attn_norm", "ffn_norm")
    return shapes | under("attn", attention) | under("ffn", experts)


def shapes_of(c: dict) -> Shapes:
    width, layers = c["hidden_size"], c["num_hidden_layers"]
    ending = mixes(c, "hc_head", c["hc_mult"], 1) | norms(width, "norm")
    shapes = ending | linear("embed", width, c["vocab_size"]) | linear("head", width, c["vocab_size"])
    for layer in range(layers):
        shapes |= under(f"layers.{layer}", layer_shapes(c, layer))
    inputs = linear("e_proj", width, width) | linear("h_proj", width, width) | norms(width, "enorm", "hnorm")
    return shapes | under("mtp.0", inputs | layer_shapes(c, layers) | ending)


# Means and deviations. A matrix's deviation is a gain.
SPREADS = {
    r"norm\.weight|_scale": (1, 0.2),
    r"_sink": (1, 1),
    r"_base|ape": (0, 1),
    r"bias": (0, 0.2),
    r"embed\.weight": (0, 12),
    r"(head|gate)\.weight": (0, 2),
    r"w[13]\.weight": (0, 8),  # enough to reach the GLU's caps
    r"w2\.weight": (0, 0.015),
    r"wo_b\.weight": (0, 1.5),
    r"": (0, 1),
}


def as_type(codes: np.ndarray, name: str) -> np.ndarray:
    return codes.astype(np.uint8).view([(name, "u1")])


def exponents(name: str, shape: tuple[int, ...], size: float) -> np.ndarray:
    return math.floor(math.log2(size)) + (tiny.random_bytes(f"{name}.scale", shape) % 2).astype(np.int32)


def fp4_matrix(name: str, shape: tuple[int, ...], deviation: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    packed = tiny.random_bytes(name, (shape[0], shape[1] // 2))
    powers = exponents(name, (shape[0], shape[1] // 32), deviation / 3)
    codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(shape)
    return packed.view(np.int8), powers, np.ldexp(tiny.E2M1[codes], powers.repeat(32, axis=1))


def fp8_matrix(name: str, shape: tuple[int, ...], deviation: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    codes = tiny.random_bytes(name, shape) & 0x9F | 0x20
    powers = exponents(name, (-(shape[0] // -128), -(shape[1] // -128)), deviation / 0.85)
    each = powers.repeat(128, axis=0).repeat(128, axis=1)[: shape[0], : shape[1]] + (codes >> 3 & 15) - 10
    return as_type(codes, "F8_E4M3"), powers, np.ldexp(np.where(codes & 128, -1, 1) * (8 + (codes & 7)), each)


def tensors_of(config: dict) -> tuple[Tensors, Tensors]:
    """The tensors to store, with FP4 experts and mostly FP8 besides, and the floats they mean."""
    stored, meant = {}, {}
    for name, shape in shapes_of(config).items():
        mean, deviation = next(spread for ending, spread in SPREADS.items() if re.search(f"({ending})$", name))
        deviation /= math.sqrt(shape[1]) if len(shape) == 2 and not name.endswith("ape") else 1
        if name.endswith("tid2eid"):
            order = tiny.random_bytes(name, (shape[0], config["n_routed_experts"])).argsort(kind="stable")
            stored[name] = meant[name] = order[:, : shape[1]].astype(np.int64)
        elif re.search(r"(attn\.wkv|\.w[qo]_[ab]|\.w[123]|\.[eh]_proj)\.weight$", name):
            stored[name], powers, values = (fp4_matrix if ".experts." in name else fp8_matrix)(name, shape, deviation)
            stored[name.replace(".weight", ".scale")] = as_type(powers + 127, "F8_E8M0")
            meant[name] = values.astype(np.float32)
        else:
            stored[name] = meant[name] = tiny.random_floats(name, shape, mean, deviation)
    return stored, meant


@functools.cache
def tensors() -> tuple[Tensors, Tensors]:
    return tensors_of(CONFIG)


def write_as_published(folder: Path) -> Path:
    return tiny.write(folder, CONFIG | {"quantization_config": QUANTIZATION}, tensors()[0], "BF16")


def model_logits() -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        return transformers_logits(tiny.write(Path(folder), CONFIG, tensors()[1]), TOKENS)


def streams_after(model, streams=None, tokens=None):
    """What the last layer gives, for tokens or for streams that enter the first layer."""
    found = []
    hooks = [model.model.layers[-1].register_forward_hook(lambda _layer, _inputs, output: found.append(output[0]))]
    if streams is not None:
        hooks.append(model.model.layers[0].register_forward_pre_hook(lambda _layer, _inputs: (streams[None],)))
    model.model(tokens[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return found[0]


def block_logits() -> np.ndarray:
    """As mtp.transformers_logits."""
    import torch

    floats, tokens = tensors()[1], torch.tensor(tiny.tokens())
    own = {name.removeprefix("mtp.0."): values for name, values in floats.items() if name.startswith("mtp.0.")}
    one_layer = CONFIG | {"num_hidden_layers": 1, "compress_ratios": [0, 0], "num_hash_layers": 0}
    as_model = {
        name: own[name.removeprefix("layers.0.")] if name.removeprefix("layers.0.") in own else floats[name]
        for name in shapes_of(one_layer)
    }
    model, block = mtp.decoder(CONFIG, floats), mtp.decoder(one_layer, as_model)

    def entering(x, part: str):
        gain, matrix = (torch.tensor(own[f"{part}{name}.weight"]) for name in ("norm", "_proj"))
        return torch.nn.functional.rms_norm(x, gain.shape, gain, CONFIG["rms_norm_eps"]) @ matrix.T

    with torch.no_grad():
        embedded = entering(model.model.embed_tokens(tokens), "e")[:, None]
        final, logits = streams_after(model, tokens=tokens), []
        for row in mtp.ROWS:
            states = torch.cat([torch.zeros_like(final[:1]), final[:row]])
            for _ in range(mtp.DEPTH):
                count = len(states)
                state = streams_after(block, embedded[:count] + entering(states, "h"), tokens[:count])[-1:]
                states = torch.cat([states, state])
                logits.append(block.lm_head(block.model.norm(block.model.hc_head(state[None])))[0, 0])
        return torch.stack(logits).numpy()


if __name__ == "__main__":
    np.save(FIXTURES / "deepseek4.npy", model_logits()[KEPT_ROWS].astype(np.float16))
    np.save(FIXTURES / "deepseek4-mtp.npy", block_logits().astype(np.float16))
