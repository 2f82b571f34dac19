"""Saves transformers' logits for the tiny models, so that the quick tests need no PyTorch.

cd tests && python -m oracle.make_fixtures [NAME ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import tiny
from oracle.tiny_configs import CONFIGS

FIXTURES = Path(__file__).parent / "fixtures"
KEPT_ROWS = slice(3, None, 4)  # in half precision, which costs a KL of about 1e-7


def transformers_model(folder: Path):
    import torch
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    sees = "vision_config" in json.loads((folder / "config.json").read_text())
    model, report = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    complaints = [key for keys in report.values() for key in keys if not str(key).startswith("model.vis")]
    assert not complaints, f"transformers did not take {folder} as it is: {report}"
    return model


def transformers_logits(folder: Path, tokens: list[int]) -> np.ndarray:
    import torch

    with torch.no_grad():
        return transformers_model(folder)(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def tiny_logits(name: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        return transformers_logits(tiny.write_plain(Path(folder), CONFIGS[name]), tiny.tokens())


if __name__ == "__main__":
    for name in sys.argv[1:] or CONFIGS:
        np.save(FIXTURES / f"{name}.npy", tiny_logits(name)[KEPT_ROWS].astype(np.float16))
