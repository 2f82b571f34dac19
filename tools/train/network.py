"""Qwen3.5 and its MTP block over whole sequences, with the published checkpoints' tensor names."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

CHUNK = 64


def invert_unit_triangle(lower: Tensor) -> Tensor:
    """(1 + lower)^-1, from diagonal blocks that double in size. Products alone, so a CUDA graph can record it."""
    at = torch.arange(CHUNK, device=lower.device)
    apart, fixed = at[:, None] ^ at, lower.detach()
    inverse = (apart == 0).float() - fixed * (apart == 1)
    for bit in range(1, CHUNK.bit_length() - 1):
        inverse = inverse - inverse @ (fixed * (apart >> bit == 1)) @ inverse
    return inverse - inverse @ (lower - fixed) @ inverse  # adds nothing but the gradient


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, decay: Tensor) -> Tensor:
    """All are [batch, time, head, size], the last two of size 1. Only one product for each chunk is sequential."""
    shape = v.transpose(1, 2).shape
    q, k, v, beta, decay = (
        x.transpose(1, 2).float().reshape(-1, shape[2] // CHUNK, CHUNK, x.shape[-1]) for x in (q, k, v, beta, decay)
    )
    total = decay.squeeze(-1).cumsum(-1)[..., None]
    between, last = (total - total.mT).tril().exp().tril(), total[:, :, -1:]
    solve = invert_unit_triangle((k @ k.mT * between * beta).tril(-1)) * beta.mT
    written, erased, left = solve @ v, (solve * total.exp().mT) @ k, (k * (last - total).exp()).mT
    carried = last.exp() * torch.eye(k.shape[-1], device=k.device) - left @ erased
    added = (left @ written).unbind(1)
    states = [torch.zeros_like(added[0])]
    for carry, add in zip(carried.unbind(1)[:-1], added, strict=False):
        states.append(torch.baddbmm(add, carry, states[-1]))
    before = torch.stack(states, 1)
    out = (q * total.exp()) @ before + (q @ k.mT * between) @ (written - erased @ before)
    return out.reshape(shape).transpose(1, 2)


class Network:
    """Each weight comes to be when it is first used, so run the network once before asking for `weights`."""

    def __init__(self, config: dict[str, Any], device: str) -> None:
        self.config, self.device = config, device
        self.weights: dict[str, Tensor] = {}

    def weight(self, name: str, *shape: int, mean: float = 0, spread: float = 0) -> Tensor:
        if name not in self.weights:
            self.weights[name] = (mean + spread * torch.randn(shape)).to(self.device).requires_grad_()
        return self.weights[name]

    def project(self, name: str, x: Tensor, outputs: int, gain: float = 0.6) -> Tensor:
        inputs = x.shape[-1]
        return functional.linear(x, self.weight(f"{name}.weight", outputs, inputs, spread=gain / inputs**0.5))

    def project_back(self, name: str, x: Tensor) -> Tensor:
        return self.project(name, x, self.config["hidden_size"], gain=0.05)

    def norm(self, name: str, x: Tensor, offset: int = 1) -> Tensor:
        scale = offset + self.weight(f"{name}.weight", x.shape[-1], mean=1 - offset)
        return functional.rms_norm(x.float(), scale.shape, scale, self.config["rms_norm_eps"])

    def rotate(self, x: Tensor) -> Tensor:
        rope = self.config["rope_parameters"]
        half = int(x.shape[-1] * rope["partial_rotary_factor"]) // 2
        speeds = (torch.arange(half, device=x.device) * (-math.log(rope["rope_theta"]) / half)).exp()
        angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * speeds
        cos, sin, a, b = angles.cos(), angles.sin(), x[..., :half], x[..., half : 2 * half]
        return torch.cat([a * cos - b * sin, b * cos + a * sin, x[..., 2 * half :]], -1)

    def attend(self, name: str, x: Tensor) -> Tensor:
        heads, shared, size = (self.config[key] for key in ("num_attention_heads", "num_key_value_heads", "head_dim"))
        q, gate = self.project(f"{name}.q_proj", x, 2 * heads * size).unflatten(-1, (heads, -1)).chunk(2, -1)
        k, v = (self.project(f"{name}.{n}_proj", x, shared * size).unflatten(-1, (shared, -1)) for n in "kv")
        q, k = self.rotate(self.norm(f"{name}.q_norm", q)), self.rotate(self.norm(f"{name}.k_norm", k))
        q, k, v = (t.to(v.dtype).transpose(1, 2) for t in (q, k, v))
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.project_back(f"{name}.o_proj", (seen.transpose(1, 2) * gate.sigmoid()).flatten(2))

    def convolve(self, name: str, x: Tensor) -> Tensor:
        count, length = self.config["linear_conv_kernel_dim"], x.shape[1]
        taps = self.weight(f"{name}.weight", x.shape[-1], 1, count, spread=0.4)[:, 0].T.to(x.dtype).contiguous()
        out, padded = x * taps[-1], functional.pad(x, (0, 0, count - 1, 0))
        for tap in range(count - 1):
            out = out + padded[:, tap : tap + length] * taps[tap]
        return functional.silu(out)

    def recur(self, name: str, x: Tensor) -> Tensor:
        key_heads, heads = self.config["linear_num_key_heads"], self.config["linear_num_value_heads"]
        size = self.config["linear_key_head_dim"]
        keys, values = key_heads * size, heads * self.config["linear_value_head_dim"]
        mixed = self.convolve(f"{name}.conv1d", self.project(f"{name}.in_proj_qkv", x, 2 * keys + values))
        qk, v = mixed.split([2 * keys, values], -1)
        qk = functional.rms_norm(qk.float().unflatten(-1, (-1, 1, size)), [size], eps=1e-6 / size) * size**-0.5
        q, k = qk.expand(-1, -1, -1, heads // key_heads, -1).flatten(2, 3).chunk(2, 2)
        beta = self.project(f"{name}.in_proj_b", x, heads).float().sigmoid()
        rate = self.project(f"{name}.in_proj_a", x, heads).float() + self.weight(f"{name}.dt_bias", heads, mean=-3)
        decay = -self.weight(f"{name}.A_log", heads, spread=1).exp() * functional.softplus(rate)
        with torch.autocast(self.device, enabled=False):
            out = delta_rule(q * size**-0.5, k, v.unflatten(-1, (heads, -1)), beta[..., None], decay[..., None])
        gate = functional.silu(self.project(f"{name}.in_proj_z", x, values))
        return self.project_back(f"{name}.out_proj", self.norm(f"{name}.norm", out, 0).to(gate.dtype).flatten(2) * gate)

    def layer(self, name: str, kind: str, x: Tensor) -> Tensor:
        narrow = torch.bfloat16 if torch.is_autocast_enabled(self.device) else x.dtype  # once, not in each product
        u = self.norm(f"{name}.input_layernorm", x).to(narrow)
        x = x + (
            self.attend(f"{name}.self_attn", u) if kind == "full_attention" else self.recur(f"{name}.linear_attn", u)
        )
        u = self.norm(f"{name}.post_attention_layernorm", x).to(narrow)
        gate, up = (self.project(f"{name}.mlp.{n}_proj", u, self.config["intermediate_size"]) for n in ("gate", "up"))
        return x + self.project_back(f"{name}.mlp.down_proj", functional.silu(gate) * up)

    def table(self) -> Tensor:
        shape = self.config["vocab_size"], self.config["hidden_size"]
        return self.weight("model.embed_tokens.weight", *shape, spread=0.03)

    def hidden(self, tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, self.table())
        for i, kind in enumerate(self.config["layer_types"]):
            x = self.layer(f"model.layers.{i}", kind, x)
        return self.norm("model.norm", x)

    def draft(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        """The MTP block sees each token beside the hidden state of the position before it."""
        embedded = self.norm("mtp.pre_fc_norm_embedding", functional.embedding(tokens, self.table()))
        earlier = self.norm("mtp.pre_fc_norm_hidden", functional.pad(hidden[:, :-1], (0, 0, 1, 0)))
        x = self.project("mtp.fc", torch.cat([embedded, earlier], -1), hidden.shape[-1]).float()
        return self.norm("mtp.norm", self.layer("mtp.layers.0", "full_attention", x))

    def log_chances(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.table()).log_softmax(-1, dtype=torch.float32)
