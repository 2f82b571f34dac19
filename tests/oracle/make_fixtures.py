"""Saves transformers' logits for the tiny models, so that the quick tests need no PyTorch.

cd tests && python -m oracle.make_fixtures [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import tiny
from oracle.tiny_configs import CONFIGS

FIXTURES = Path(__file__).parent / "fixtures"
KEPT_ROWS = slice(3, None, 4)  # in half precision, which costs a KL of about 1e-7


def transformers_logits(folder: Path, tokens: list[int]) -> np.ndarray:
    import torch
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), f"transformers did not take {folder} as it is: {report}"
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def tiny_logits(name: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        return transformers_logits(tiny.write_plain(Path(folder), CONFIGS[name]), tiny.tokens())


if __name__ == "__main__":
    for name in sys.argv[1:] or CONFIGS:
        np.save(FIXTURES / f"{name}.npy", tiny_logits(name)[KEPT_ROWS].astype(np.float16))
