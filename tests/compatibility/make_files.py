"""Writes models and conversations in today's formats, with what they give: `python -m compatibility.make_files FOLDER`,
with the root and tests/ on PYTHONPATH. Run it when a format gets a new version, and keep the older files."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import tiny, tiny_policy
from oracle.tiny_configs import CONFIGS, FULL, LINEAR, SLIDING
from support.serving import force, serve

from tools.synth.policy import Stack, write_policy

HEARTH = Path(__file__).resolve().parents[2] / "build" / "hearth"
TOKENS = tiny.tokens()
SAVED_TOKENS = 70  # a whole page and part of one
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "tie_word_embeddings": True}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
RECURRENT = {"layer_types": [LINEAR, FULL], "linear_num_key_heads": 1, "linear_num_value_heads": 2, "num_experts": 3}
RECURRENT["rope_parameters"] = {"rope_type": "default", "partial_rotary_factor": 1.0, "mrope_section": [6, 5, 5]}
WIDE = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
MODELS = {
    "recurrent": (CONFIGS["qwen35moe-wrapped"] | SMALL | RECURRENT, "Q8_0"),
    "window": (CONFIGS["gemma4"] | SMALL | {"layer_types": [SLIDING, FULL], "global_head_dim": 32}, "Q8_0"),
    "exl3": (CONFIGS["llama"] | SMALL | WIDE | {"num_key_value_heads": 4}, "EXL3_M2"),
}
CACHE_FLAGS = {"recurrent": (), "window": ("-ctk", "q8_0", "-ctv", "q4_0")}
POLICY = dataclasses.replace(
    tiny_policy.TINY, tower=Stack(1, 32, 32), prefix=Stack(2, 32, 32), expert=Stack(2, 32, 32), image_side=28, chunk=4
)
OBSERVATION = tiny_policy.Case(print, {"base": (20, 31), "right_wrist": (28, 28)}, POLICY.chunk).request()
EXACT = ("-dev", "reference", "-t", 1)


def last_logits(hearth: Path, model: Path, scratch: Path) -> np.ndarray:
    (scratch / "tokens").write_text(json.dumps(TOKENS[:20]))
    flags = ("--tokens", scratch / "tokens", "--save-logits", scratch / "logits.npy", *EXACT)
    subprocess.run(list(map(str, (hearth, "perplexity", "-m", model, *flags))), check=True, capture_output=True)
    return np.load(scratch / "logits.npy")[-2:]


def actions(hearth: Path, model: Path) -> np.ndarray:
    with serve(hearth, model, "-dev", "reference") as server:
        return np.float32(server.json("/v1/actions", OBSERVATION)["actions"])


def make(folder: Path, scratch: Path) -> None:
    def hearth(*words: object) -> None:
        subprocess.run(list(map(str, (HEARTH, *words))), check=True)

    expected = {}
    for name, (config, weight_type) in MODELS.items():
        hearth("convert", tiny.write_as_published(scratch / name, name, config), folder / f"{name}.gguf", weight_type)
        expected[name] = last_logits(HEARTH, folder / f"{name}.gguf", scratch)
    write_policy(POLICY, scratch / "policy")
    hearth("convert", scratch / "policy", folder / "policy.gguf", "Q8_0")
    np.savez(folder / "expected.npz", **expected, policy=actions(HEARTH, folder / "policy.gguf"))

    base = ("--tokens", scratch / "tokens", "-c", 10, "--chunks", 1, "--kl-divergence-base", folder / "window.kld")
    hearth("perplexity", "-m", folder / "window.gguf", *base, *EXACT)
    for name, flags in CACHE_FLAGS.items():
        places = ("--slot-save-path", folder, "--cache-dir", folder / f"{name}.cache", "--no-spec-smart")
        with serve(HEARTH, folder / f"{name}.gguf", "-dev", "reference", "-np", 1, *flags, *places) as server:
            server.json("/completion", {"prompt": TOKENS[: SAVED_TOKENS - 1]} | force(TOKENS[SAVED_TOKENS - 1], 0))
            server.json("/slots/0?action=save", {"filename": f"{name}.slot"})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(sys.argv[1]), Path(temporary))
