import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from oracle import mtp, tiny, tiny_vision, vision
from oracle.logits import mean_kl, run_driver
from oracle.make_fixtures import FIXTURES, KEPT_ROWS
from oracle.tiny_configs import BASE, CONFIGS


@pytest.fixture(scope="session")
def devices(hearth) -> list[str]:
    """The reference backend, and then each device of this machine, or those of HEARTH_TEST_DEVICES."""
    if named := os.environ.get("HEARTH_TEST_DEVICES"):
        return ["reference", *named.split(",")]
    found = [device["name"] for device in json.loads(hearth("devices", "-o", "json").stdout)]
    return ["reference", *(name for name in found if name != "reference")]


@pytest.fixture(scope="session")
def long_prose(tmp_path_factory) -> Path:
    """English that every machine with these tests has: chapters of Python's reference manual."""
    path = tmp_path_factory.mktemp("prose") / "prose.txt"
    chapters = (topics[name] for name in ("objects", "naming", "exceptions", "types"))
    path.write_text(" ".join(" ".join(chapters).split()), "utf-8")
    return path


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory) -> Callable[[str], Path]:
    return functools.cache(lambda name: tiny.write_as_published(tmp_path_factory.mktemp(name), name, CONFIGS[name]))


@pytest.fixture(scope="session")
def tiny_gguf(hearth, tiny_folder, tmp_path_factory) -> Callable[..., Path]:
    @functools.cache
    def convert(name: str, weight_type: str = "F32") -> Path:
        path = tmp_path_factory.mktemp("converted") / f"{name}.gguf"
        hearth("convert", tiny_folder(name), path, weight_type)
        return path

    return convert


@pytest.fixture
def logits_of(hearth, tmp_path) -> Callable[..., np.ndarray]:
    """Hearth's logits after each of the tokens, which are the tiny models' own unless given."""

    def run(model: Path, device: str, *flags: object, tokens: list[int] | None = None) -> np.ndarray:
        listed, saved = tmp_path / "tokens.txt", tmp_path / "logits.npy"
        listed.write_text(json.dumps(tokens or tiny.tokens()))
        hearth("perplexity", "-m", model, "-dev", device, "--tokens", listed, "--save-logits", saved, *flags)
        return np.load(saved)

    return run


@pytest.fixture
def kl_from_fixture(logits_of) -> Callable[..., float]:
    """How far a file is from what transformers gave for the tiny model `name`."""

    def measure(name: str, model: Path, device: str = "reference", *flags: object) -> float:
        return mean_kl(np.load(FIXTURES / f"{name}.npy"), logits_of(model, device, "-t", 1, *flags)[KEPT_ROWS])

    return measure


@pytest.fixture(scope="session")
def seeing_folder(tmp_path_factory) -> Callable[[str], Path]:
    return functools.cache(lambda name: tiny_vision.write(name, tmp_path_factory.mktemp(f"seeing-{name}")))


@pytest.fixture
def image_logits(hearth_bin, tmp_path) -> Callable[..., np.ndarray]:
    """Hearth's logits after each token of tiny_vision's prompt."""
    parts = tiny_vision.prompt()
    for at, part in enumerate(parts):
        if isinstance(part, np.ndarray):
            parts[at] = tmp_path / f"{at}.png"
            parts[at].write_bytes(tiny_vision.png(part))

    def run(model: Path, projector: object = "", device: str = "CPU", layers: int = 0) -> np.ndarray:
        command = [hearth_bin.parent / "image_logits", model, projector, device, layers, *parts]
        return run_driver(*command).reshape(-1, BASE["vocab_size"])

    return run


@pytest.fixture
def kl_with_images(image_logits) -> Callable[..., float]:
    def measure(name: str, *arguments: object) -> float:
        return mean_kl(np.load(FIXTURES / f"{name}-vision.npy"), image_logits(*arguments)[vision.KEPT_ROWS])

    return measure


@pytest.fixture
def kl_of_block(hearth_bin):
    def measure(name: str, model, device: str = "reference", layers: int = 0, block: object = "") -> float:
        tokens = tiny.tokens()[: mtp.ROWS[-1] + mtp.DEPTH]
        command = [hearth_bin.parent / "mtp_logits", model, device, layers, block, mtp.FIRST_ROW, *tokens]
        expected = np.load(FIXTURES / f"{name}-mtp.npy")
        return mean_kl(expected, run_driver(*command).reshape(expected.shape))

    return measure
