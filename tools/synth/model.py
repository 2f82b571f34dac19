"""A model as keys and tensor descriptions, with the parts that families share. Shapes are in GGUF order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .blocks import CODEBOOKS, STORED_TYPES, TRELLIS_BLOCK, TRELLIS_TYPES, TYPES, Blocks


class Wide(int):
    """An item of a list of 64-bit numbers."""


Key = str | bool | int | float | list[str] | list[bool] | list[int] | list[Wide]
Shape = tuple[int, ...]
TINY_WIDTH = 256


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    kind: str
    content: (
        NDArray[np.float64] | float | Callable[[], Blocks]
    )  # the values, the deviation of random blocks, or a maker

    @property
    def blocks(self) -> int:
        return math.prod(self.shape) // STORED_TYPES[self.kind].block_weights

    @property
    def bytes(self) -> int:
        return self.blocks * STORED_TYPES[self.kind].block_bytes


@dataclass
class Model:
    arch: str
    width: int
    layers: int
    vocab: int
    branch_gain: float  # small in deep presets, so that the token, not drift, decides the routing
    focus: float  # deviation of attention scores: at 1, attention is an average that hides its faults
    skew: float
    only_type: str | None
    rng: np.random.Generator
    full_layers: int = 0  # of the preset
    mtp: bool = False  # an MTP block follows the layers
    keys: dict[str, Key] = field(default_factory=dict)
    tensors: list[Tensor] = field(default_factory=list)

    def set(self, **keys: Key) -> None:
        """Keys of the architecture; two underscores stand for a dot."""
        self.keys.update({f"{self.arch}.{name.replace('__', '.')}": value for name, value in keys.items()})

    def floats(self, name: str, shape: Shape, mean: float, std: float) -> None:
        self.tensors.append(Tensor(name, shape, "F32", self.rng.normal(mean, std, shape[::-1])))

    def norm(self, name: str, size: int = 0, gain: float = 1.0) -> None:
        self.floats(f"{name}.weight", (size or self.width,), gain, 0.1 * gain)

    def matrix(self, name: str, shape: Shape, kind: str = "Q4_K", gain: float = 1.0) -> None:
        if self.only_type not in TRELLIS_TYPES:
            kind = self.only_type or kind
        elif name.endswith(("token_embd", "ssm_alpha", "ssm_beta")) or "hc_" in name:
            kind = kind if name.endswith("token_embd") else "F16"
        else:
            self.trellis(name, shape, self.only_type[:6] + "6" if name == "output" else self.only_type, gain)
            return
        if shape[0] % TYPES[kind].block_weights:
            kind = TYPES[kind].narrow
        self.tensors.append(Tensor(f"{name}.weight", shape, kind, gain / math.sqrt(shape[0])))

    def trellis(self, name: str, shape: Shape, kind: str, gain: float) -> None:
        codebook, _, deviation = CODEBOOKS[kind[5]]
        self.keys |= {"quantize.exl3.version": "synthetic", "quantize.exl3.codebook": codebook}
        inputs, outputs = (size + -size % TRELLIS_BLOCK for size in shape[:2])
        self.tensors.append(Tensor(f"{name}.weight", (inputs, outputs, *shape[2:]), kind, 1.0))
        self.tensors.append(Tensor(f"{name}.rot_in", (inputs, *shape[2:]), "F16", 1 / math.sqrt(shape[0])))
        self.tensors.append(Tensor(f"{name}.rot_out", (outputs, *shape[2:]), "F16", gain / deviation))

    def share_of(self, layers: int) -> int:
        """So many layers of the full model, in proportion to those of this one."""
        return -(-layers * self.layers // self.full_layers)

    def router(self, layer: int, experts: int) -> None:
        """Rows of unequal length: longer rows win the top-k more often."""
        length = np.exp(self.rng.normal(0, self.skew, (experts, 1))) / math.sqrt(self.width)
        rows = self.rng.normal(0, 1, (experts, self.width)) * length
        self.tensors.append(Tensor(f"blk.{layer}.ffn_gate_inp.weight", (self.width, experts), "F32", rows))

    def wide(self, layer: int) -> str:
        """Q4_K_M gives six bits to the first and last eighth of the layers and every third between."""
        edge = self.layers // 8
        return "Q6_K" if layer < edge or layer >= 7 * self.layers // 8 or (layer - edge) % 3 == 2 else "Q4_K"

    def ends(self, tied: bool, final_norm: str = "output_norm") -> None:
        gain = 2.0 if tied else math.sqrt(self.width)
        self.matrix("token_embd", (self.width, self.vocab), "Q6_K" if tied else "Q4_K", gain)
        if tied:  # mixed signs, or the input token would always win the output
            self.floats(f"{final_norm}.weight", (self.width,), 0, 1)
        else:
            self.norm(final_norm)
            self.matrix("output", (self.width, self.vocab), "Q6_K", 2.0)

    def ffn(self, layer: int, hidden: int, suffix: str = "", experts: Shape = ()) -> None:
        for part in ("gate", "up"):
            self.matrix(f"blk.{layer}.ffn_{part}{suffix}", (self.width, hidden, *experts))
        self.matrix(f"blk.{layer}.ffn_down{suffix}", (hidden, self.width, *experts), self.wide(layer), self.branch_gain)

    def attention(
        self,
        layer: int,
        heads: int,
        kv_heads: int,
        size: int,
        *,
        qk_norm: float = 1.0,
        gated: bool = False,
        has_v: bool = True,
    ) -> None:
        name = f"blk.{layer}.attn"
        self.matrix(f"{name}_q", (self.width, heads * size * (2 if gated else 1)), gain=1.0 if qk_norm else self.focus)
        self.matrix(f"{name}_k", (self.width, kv_heads * size))
        if has_v:
            self.matrix(f"{name}_v", (self.width, kv_heads * size), self.wide(layer))
        self.matrix(f"{name}_output", (heads * size, self.width), gain=self.branch_gain)
        if qk_norm:
            self.norm(f"{name}_q_norm", size, qk_norm * self.focus)
            self.norm(f"{name}_k_norm", size, qk_norm)

    def mtp_input(self, norms: tuple[str, ...] = ("enorm", "hnorm", "shared_head_norm")) -> None:
        """In a tiny model it mostly passes the embedding on, so that some drafts are right. Else next to none are."""
        self.set(block_count=self.layers + 1, nextn_predict_layers=1)
        name, shape = f"blk.{self.layers}.nextn", (2 * self.width, self.width)
        for norm in norms:
            self.norm(f"{name}.{norm}")
        if self.width > TINY_WIDTH:
            self.matrix(f"{name}.eh_proj", shape, "Q8_0")
        else:
            mix = 3 * np.eye(*shape[::-1]) + self.rng.normal(0, shape[0] ** -0.5, shape[::-1])
            self.tensors.append(Tensor(f"{name}.eh_proj.weight", shape, "F32", mix))

    def bytes_per_token(self) -> int:
        """The weights that one decode step must read: the numerator of the bandwidth limit."""
        unread = {"per_layer_token_embd.weight"}
        if any(tensor.name == "output.weight" for tensor in self.tensors):
            unread.add("token_embd.weight")
        unread |= {tensor.name for tensor in self.tensors if tensor.name.startswith(f"blk.{self.layers}.")}
        unread |= {tensor.name for tensor in self.tensors if tensor.kind == "I32"}
        used = self.keys.get(f"{self.arch}.expert_used_count", 0)
        assert isinstance(used, int)
        read = (tensor for tensor in self.tensors if tensor.name not in unread)
        return sum(
            t.bytes // t.shape[-1] * used if "_exps.rot_" in t.name or "_exps.weight" in t.name else t.bytes
            for t in read
        )
