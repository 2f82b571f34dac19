"""pi0.5 in eager PyTorch, for bench/policy.py to compare with.

It is quicker than LeRobot's and openpi's code: attention is fused, the views go through the tower together, the prompt
is not padded, and RoPE's tables are made once for each phase.
"""

import math
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from tools.synth.policy import EXPERT, PALIGEMMA, PATCH, PREFIX, TOWER, TOWER_HEADS, Policy

EPSILON, STEPS = 1e-6, 10
Pair = tuple[Tensor, Tensor]


def rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=EPSILON)


def turn(heads: Tensor, tables: Pair) -> Tensor:
    first, second = heads.chunk(2, -1)
    return heads * tables[0] + torch.cat((-second, first), -1) * tables[1]


class EagerPolicy:
    """Computes in the type of its inputs. The weights are BF16, and are widened as they are used."""

    def __init__(self, sizes: Policy, folder: Path, device: str) -> None:
        self.sizes, self.weights = sizes, load_file(folder / "model.safetensors", device=device)

    def parameters(self, name: str, x: Tensor) -> tuple[Tensor, Tensor | None]:
        bias = self.weights.get(name + ".bias")
        return self.weights[name + ".weight"].to(x.dtype), None if bias is None else bias.to(x.dtype)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self.parameters(name, x))

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.parameters(name, x), EPSILON)

    def see(self, views: Tensor) -> Tensor:
        x = functional.conv2d(views, *self.parameters(TOWER + "embeddings.patch_embedding", views), stride=PATCH)
        x = x.flatten(2).mT + self.parameters(TOWER + "embeddings.position_embedding", x)[0]
        for layer in (f"{TOWER}encoder.layers.{number}." for number in range(self.sizes.tower.layers)):
            u = self.layer_norm(layer + "layer_norm1", x)
            qkv = (self.linear(f"{layer}self_attn.{part}_proj", u).unflatten(-1, (TOWER_HEADS, -1)) for part in "qkv")
            seen = functional.scaled_dot_product_attention(*(part.transpose(1, 2) for part in qkv))
            x = x + self.linear(layer + "self_attn.out_proj", seen.transpose(1, 2).flatten(2))
            hidden = self.linear(layer + "mlp.fc1", self.layer_norm(layer + "layer_norm2", x))
            x = x + self.linear(layer + "mlp.fc2", functional.gelu(hidden, approximate="tanh"))
        x = self.layer_norm(TOWER + "post_layernorm", x)
        return self.linear(PALIGEMMA + "model.multi_modal_projector.linear", x).flatten(0, 1)

    def rope_tables(self, first: int, rows: Tensor) -> Pair:
        pairs = self.sizes.head_size // 2
        frequencies = 10000 ** (-torch.arange(pairs, device=rows.device) / pairs)
        angles = torch.arange(first, first + len(rows), device=rows.device)[:, None] * frequencies.repeat(2)
        return angles.cos().to(rows.dtype), angles.sin().to(rows.dtype)

    def attend(self, layer: str, u: Tensor, tables: Pair, before: Pair | None) -> tuple[Tensor, Pair]:
        q, k, v = (self.linear(f"{layer}self_attn.{part}_proj", u) for part in "qkv")
        q, k = turn(q.unflatten(-1, (-1, self.sizes.head_size)).transpose(0, 1), tables)[None], turn(k, tables)
        if before:
            k, v = torch.cat((before[0], k)), torch.cat((before[1], v))
        seen = functional.scaled_dot_product_attention(q, *(part.expand(*q.shape[:2], -1, -1) for part in (k, v)))
        return self.linear(layer + "self_attn.o_proj", seen[0].transpose(0, 1).flatten(1)), (k, v)

    def feed_forward(self, layer: str, u: Tensor) -> Tensor:
        gate = functional.gelu(self.linear(layer + "mlp.gate_proj", u), approximate="tanh")
        return self.linear(layer + "mlp.down_proj", gate * self.linear(layer + "mlp.up_proj", u))

    def read_prefix(self, seen: Tensor, tokens: Tensor) -> list[Pair]:
        words = self.weights[PALIGEMMA + "lm_head.weight"][tokens].to(seen.dtype) * math.sqrt(self.sizes.prefix.width)
        x = torch.cat((seen, words))
        tables, caches = self.rope_tables(0, x), []
        for layer in (f"{PREFIX}layers.{number}." for number in range(self.sizes.prefix.layers)):
            gains = [1 + self.parameters(f"{layer}{part}_layernorm", x)[0] for part in ("input", "post_attention")]
            update, cache = self.attend(layer, gains[0] * rms_norm(x), tables, None)
            caches.append(cache)
            x = x + update
            x = x + self.feed_forward(layer, gains[1] * rms_norm(x))
        return caches

    def modulate(self, name: str, y: Tensor, condition: Tensor) -> Pair:
        gain, shift, gate = self.linear(name + ".dense", condition).chunk(3)
        return (1 + gain) * rms_norm(y) + shift, gate

    def velocity(self, actions: Tensor, time: float, caches: list[Pair], tables: Pair) -> Tensor:
        places = torch.linspace(0, 1, self.sizes.expert.width // 2, dtype=torch.float64, device=actions.device)
        angles = 2 * math.pi * time / (0.004 * 1000**places)
        condition = torch.cat((angles.sin(), angles.cos())).to(actions.dtype)
        for name in ("time_mlp_in", "time_mlp_out"):
            condition = functional.silu(self.linear(name, condition))
        y = self.linear("action_in_proj", actions)
        for number, cache in enumerate(caches):
            layer = f"{EXPERT}layers.{number}."
            u, gate = self.modulate(layer + "input_layernorm", y, condition)
            y = y + gate * self.attend(layer, u, tables, cache)[0]
            u, gate = self.modulate(layer + "post_attention_layernorm", y, condition)
            y = y + gate * self.feed_forward(layer, u)
        return self.linear("action_out_proj", self.modulate(EXPERT + "norm", y, condition)[0])

    def denoise(self, actions: Tensor, caches: list[Pair]) -> Tensor:
        tables = self.rope_tables(len(caches[0][0]), actions)
        for step in range(STEPS):
            actions = actions - self.velocity(actions, 1 - step / STEPS, caches, tables) / STEPS
        return actions
