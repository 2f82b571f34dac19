"""Writes what LeRobot and openpi give for the tiny policies: PYTHONPATH=.:tests python -m oracle.make_policy_fixture

Needs lerobot[pi], and openpi with its client. The network is always LeRobot's, since openpi's has a tower of one size.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi05 import modeling_pi05
from oracle.tiny_policy import CASES, FIXTURE, OPENPI_CAMERAS, TINY, Case
from safetensors.torch import load_file

from tools.synth import policy as synthetic


def load_policy(folder: Path, weights: Path) -> modeling_pi05.PI05Policy:
    """LeRobot's sizes are constants in its code, so they are changed on their way to the constructors."""
    make_paligemma, make_expert = (
        modeling_pi05.PaliGemmaForConditionalGenerationWithPiGemma,
        modeling_pi05.PiGemmaForCausalLM,
    )

    def gemma(variant: str) -> modeling_pi05.GemmaConfig:
        stack = TINY.prefix if variant == "gemma_2b" else TINY.expert
        return modeling_pi05.GemmaConfig(stack.width, stack.layers, stack.hidden, synthetic.HEADS, 1, TINY.head_size)

    def paligemma(config):
        tower, vision = TINY.tower, config.vision_config
        vision.hidden_size, vision.intermediate_size, vision.num_hidden_layers = tower.width, tower.hidden, tower.layers
        vision.projection_dim, config.text_config.vocab_size = TINY.prefix.width, TINY.vocabulary
        return make_paligemma(config=config)

    def expert(config):
        config.vocab_size = TINY.vocabulary
        return make_expert(config=config)

    with mock.patch.multiple(
        modeling_pi05,
        get_gemma_config=gemma,
        PaliGemmaForConditionalGenerationWithPiGemma=paligemma,
        PiGemmaForCausalLM=expert,
    ):
        policy = modeling_pi05.PI05Policy(modeling_pi05.PreTrainedConfig.from_pretrained(folder))
    stored = load_file(weights / "model.safetensors")
    stored = {name.removeprefix("model.").replace("vision_model.", ""): tensor for name, tensor in stored.items()}
    stored[synthetic.PREFIX + "embed_tokens.weight"] = stored[synthetic.PALIGEMMA + "lm_head.weight"]
    for name, parameter in policy.model.state_dict().items():
        if "gemma_expert.lm_head" not in name:
            parameter.copy_(stored.pop(name.replace("vision_model.", "")))
    assert not stored
    return policy.eval()


def load_processors(policy: modeling_pi05.PI05Policy, folder: Path):
    overrides = {"tokenizer_processor": {"tokenizer_name": str(folder)}}
    return make_pre_post_processors(policy.config, pretrained_path=str(folder), preprocessor_overrides=overrides)


def as_floats(view: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(view)).permute(2, 0, 1) / 255


def lerobot_actions(case: Case, folder: Path) -> np.ndarray:
    policy = load_policy(folder, folder)
    before, after = load_processors(policy, folder)
    seen = {f"observation.images.{camera}": as_floats(view) for camera, view in case.views().items()}
    batch = before(seen | {"observation.state": torch.tensor(case.state), "task": case.instruction})
    return after(policy.predict_action_chunk(batch, noise=torch.from_numpy(case.noise())[None]))[0].numpy()


def openpi_actions(case: Case, folder: Path) -> np.ndarray:
    from openpi import transforms
    from openpi.models import tokenizer
    from openpi.shared import normalize

    config = json.loads((folder / "config.json").read_text())
    statistics = normalize.load(folder / "assets/owner/robot")
    with mock.patch.object(tokenizer.download, "maybe_download", return_value=folder / "tokenizer.model"):
        words = tokenizer.PaligemmaTokenizer(200)
    black = dict.fromkeys(OPENPI_CAMERAS, np.zeros((8, 8, 3), np.uint8))
    seen = transforms.compose(
        [
            transforms.Normalize(statistics, use_quantiles=True),
            transforms.ResizeImages(TINY.image_side, TINY.image_side),
            transforms.TokenizePrompt(words, discrete_state_input=config["discrete_state_input"]),
        ]
    )({"image": black | case.views(), "state": np.array(case.state), "prompt": case.instruction})

    with tempfile.TemporaryDirectory() as other:
        policy = load_policy(synthetic.write_policy(TINY, Path(other)), folder)
    policy.config.chunk_size = config["action_horizon"]
    actions = policy.model.sample_actions(
        [as_floats(seen["image"][camera])[None] * 2 - 1 for camera in OPENPI_CAMERAS],
        [torch.tensor([camera in case.sizes]) for camera in OPENPI_CAMERAS],
        torch.from_numpy(seen["tokenized_prompt"])[None],
        torch.from_numpy(seen["tokenized_prompt_mask"])[None],
        noise=torch.from_numpy(case.noise())[None],
    )
    after = [
        transforms.Unnormalize(statistics, use_quantiles=True),
        transforms.AbsoluteActions(config.get("delta_action_mask")),
    ]
    done = transforms.compose(after)({"state": seen["state"], "actions": actions[0].numpy()})
    return done["actions"][:, : TINY.action_size].astype(np.float32)


def main() -> None:
    found = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            case.write(folder)
            found[name] = (openpi_actions if (folder / "assets").exists() else lerobot_actions)(case, folder)
    np.savez(FIXTURE, **found)


if __name__ == "__main__":
    main()
