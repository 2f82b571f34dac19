"""Damaged copies of a synthetic model, and templates that never end."""

import shutil
from pathlib import Path

import gguf

ENDLESS_TEMPLATES = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% for c in range(99999) %}"
    "{% set d = a + b + c %}{% endfor %}{% endfor %}{% endfor %}",
    "recurses": "{% macro again(n) %}{{ again(n + 1) }}{% endmacro %}{{ again(0) }}",
    "grows": "{% set s = namespace(t='ab') %}{% for i in range(200) %}{% set s.t = s.t + s.t %}{% endfor %}{{ s.t }}",
    "prints": "{% for a in range(99999) %}{% for b in range(99999) %}0123456789{% endfor %}{% endfor %}",
}


def with_nan(model: Path, folder: Path, tensor: str) -> Path:
    """A copy in which every byte of the tensor is 0xFF, which is NaN as a float and as a block's scale."""
    path = Path(shutil.copy(model, folder / "nan.gguf"))
    found = next(t for t in gguf.GGUFReader(model).tensors if t.name == tensor)
    with path.open("r+b") as file:
        file.seek(found.data_offset)
        file.write(b"\xff" * found.n_bytes)
    return path
