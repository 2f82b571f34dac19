"""Saves what transformers makes of the tiny models that see, with its own image processors, which need torchvision.

cd tests && python -m oracle.vision [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import tiny_vision
from oracle.make_fixtures import FIXTURES

KEPT_ROWS = slice(-1, None, -5)


def transformers_logits(name: str, backend: str = "torchvision") -> np.ndarray:
    import torch
    from transformers import AutoModelForImageTextToText
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    with tempfile.TemporaryDirectory() as temporary:
        folder = tiny_vision.write(name, Path(temporary), "F32")
        processor = AutoImageProcessor.from_pretrained(folder, backend=backend)
        model, report = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    assert not any(report.values()), f"transformers did not take {name} as it is: {report}"
    parts = tiny_vision.prompt()
    inputs = dict(processor([part for part in parts if isinstance(part, np.ndarray)], return_tensors="pt"))
    inputs.pop("num_crops", None)
    if name == "gemma3":
        counts = [model.config.mm_tokens_per_image] * 2
    elif name == "qwen35":
        counts = (inputs["image_grid_thw"].prod(-1) // 4).tolist()
    else:
        counts = list(inputs.pop("num_soft_tokens_per_image"))
    tokens = []
    for part in parts:
        tokens += [tiny_vision.IMAGE] * int(counts.pop(0)) if isinstance(part, np.ndarray) else [part]
    ids = torch.tensor([tokens])
    inputs["token_type_ids" if name == "gemma3" else "mm_token_type_ids"] = (ids == tiny_vision.IMAGE).long()
    if name == "gemma4-unified":  # its forward() opens global layers too, unlike its generate() and the other sizes
        embeddings = torch.zeros(*ids.shape, tiny_vision.TEXT_WIDTH)
        inputs["attention_mask"] = model.create_masks_for_generate(
            model.config, embeddings, None, None, None, mm_token_type_ids=inputs["mm_token_type_ids"]
        )
    with torch.no_grad():
        return model(input_ids=ids, **inputs, use_cache=False).logits[0].numpy()


if __name__ == "__main__":
    for name in sys.argv[1:] or tiny_vision.MODELS:
        np.save(FIXTURES / f"{name}-vision.npy", transformers_logits(name)[KEPT_ROWS].astype(np.float16))
