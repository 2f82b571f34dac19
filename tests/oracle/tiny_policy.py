"""Tiny pi0.5 checkpoints in LeRobot's and openpi's forms, each with one observation. Needs no PyTorch."""

import base64
import dataclasses
import json
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
from oracle.tiny import random_bytes

from tools.synth import policy

TINY = policy.POLICIES["tiny-pi05"]
FIXTURE = Path(__file__).parent / "fixtures" / "pi05.npz"
OPENPI_CAMERAS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
DELTA_MASK = [True] * 6 + [False]


def change_json(path: Path, change: Callable[[dict], object]) -> None:
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def change_step(folder: Path, name: str, **settings: object) -> None:
    def change(pipeline: dict) -> None:
        for step in pipeline["steps"]:
            if step["registry_name"] == name:
                step["config"] |= settings

    for file in ("policy_preprocessor.json", "policy_postprocessor.json"):
        change_json(folder / file, change)


def rename_tensors(folder: Path, rename: Callable[[str], str]) -> None:
    path = folder / "model.safetensors"
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps({rename(name): entry for name, entry in json.loads(data[8:end]).items()}).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


def write_lerobot(folder: Path) -> None:
    policy.write_policy(TINY, folder)


def write_relative(folder: Path) -> None:
    """Every setting that differs from the default."""
    policy.write_policy(dataclasses.replace(TINY, chunk=10), folder, seed=1)
    rename_tensors(folder, lambda name: "model." + name.replace("vision_model.", ""))
    change_json(folder / "config.json", lambda c: c.update(num_inference_steps=4, min_period=0.01, max_period=2.0))
    for name in ("normalizer_processor", "unnormalizer_processor"):
        change_step(folder, name, norm_map={"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MIN_MAX"})
    joints = [*(f"joint_{i}" for i in range(6)), "left_Gripper.pos"]
    change_step(folder, "relative_actions_processor", enabled=True, exclude_joints=["gripper"], action_names=joints)
    change_step(folder, "absolute_actions_processor", enabled=True)
    change_step(
        folder, "rename_observations_processor", rename_map={"observation.images.top": "observation.images.base"}
    )


def sentencepiece_model() -> bytes:
    def field(number: int, content: bytes) -> bytes:
        assert len(content) < 128
        return bytes([number << 3 | 2, len(content)]) + content

    model = b""
    for number, piece in enumerate(policy.pieces_and_merges()[0]):
        kind = 3 if number < 3 else 2 if number == 3 else 6 if number < 260 else 4 if piece == "\n" else 1
        model += field(1, field(1, piece.encode()) + b"\x15" + struct.pack("<f", -number) + bytes([0x18, kind]))
    trainer = b"\x18\x02\x98\x02\x01"  # BPE, with bytes to fall back on
    trainer += b"\xc0\x02\x03\xc8\x02\x02\xd0\x02\x01\xd8\x02\x00"  # the numbers of <unk>, <bos>, <eos> and <pad>
    trainer += b"\xf2\x02\x05<bos>\xfa\x02\x05<eos>"
    return model + field(2, trainer) + field(3, field(1, b"identity") + b"\x18\x00\x20\x00")


def write_openpi(folder: Path, **config: object) -> None:
    folder.mkdir(exist_ok=True)
    policy.write_weights(TINY, folder / "model.safetensors", seed=2)
    own = {"action_dim": 32, "action_horizon": 15, "paligemma_variant": "dummy", "action_expert_variant": "dummy"}
    (folder / "config.json").write_text(json.dumps(own | config))
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    statistics = {
        part: {name: policy.robot_statistics(size)[name].tolist() for name in ("mean", "std", "q01", "q99")}
        for part, size in (("state", TINY.state_size), ("actions", TINY.action_size))
    }
    (folder / "assets/owner/robot").mkdir(parents=True)
    (folder / "assets/owner/robot/norm_stats.json").write_text(json.dumps({"norm_stats": statistics}))


@dataclasses.dataclass(frozen=True)
class Case:
    write: Callable[[Path], None]
    sizes: dict[str, tuple[int, int]]  # the height and width of each camera's view
    chunk: int
    instruction: str = " pick up the red_cup\nand put it on the plate, süß "
    state: tuple[float, ...] = (-9, -0.7, -0.125, 0, 0.31, 0.9, 1.77, 9)  # the ends lie outside of every range

    def views(self) -> dict[str, np.ndarray]:
        return {camera: random_bytes(camera, (*size, 3)) for camera, size in self.sizes.items()}

    def noise(self) -> np.ndarray:
        return ((random_bytes("noise", (self.chunk, policy.PADDED)) - 127.5) / 74).astype(np.float32)

    def request(self, **fields: object) -> dict:
        images = {
            camera: {"width": view.shape[1], "height": view.shape[0], "rgb": base64.b64encode(view).decode()}
            for camera, view in self.views().items()
        }
        whole = {"images": images, "instruction": self.instruction, "state": self.state, "noise": self.noise().tolist()}
        return {name: value for name, value in (whole | fields).items() if value is not None}


CASES = {
    "lerobot": Case(write_lerobot, {"left_wrist": (45, 31), "base": (120, 161), "right_wrist": (70, 70)}, TINY.chunk),
    "relative": Case(write_relative, {"top": (70, 70), "right_wrist": (200, 99)}, 10),
    "openpi": Case(
        lambda folder: write_openpi(folder, discrete_state_input=True, delta_action_mask=DELTA_MASK),
        dict(zip(OPENPI_CAMERAS, ((120, 161), (45, 31), (70, 70)), strict=True)),
        15,
    ),
    "libero": Case(
        lambda folder: write_openpi(folder, discrete_state_input=False, action_horizon=10),
        {"base_0_rgb": (256, 256), "left_wrist_0_rgb": (256, 256)},
        10,
    ),
}


def relative_error(expected: np.ndarray, actions: object) -> float:
    """The root of the mean squared difference, over the deviation of the expected actions."""
    assert np.shape(actions) == expected.shape
    return float(np.sqrt(np.mean((np.array(actions) - expected) ** 2) / expected.var(axis=0).mean()))
