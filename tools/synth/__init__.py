"""Write a GGUF with a real model's shapes and Q4_K_M type mix, filled with seeded random weights.

Any GGUF engine loads the result and moves about the same bytes per token as with the real file, so it serves speed
comparisons where the real weights cannot be downloaded. Its text is gibberish: it says nothing about quality or
draft acceptance. Needs NumPy only.
"""

from .blocks import TYPES
from .presets import DEFAULT_SKEW, PRESETS, build
from .topics import wandering_tokens
from .writer import reroute, write

__all__ = ["DEFAULT_SKEW", "PRESETS", "TYPES", "build", "reroute", "wandering_tokens", "write"]
