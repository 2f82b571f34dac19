"""pi0.5 against what LeRobot and openpi gave for tiny checkpoints (make_policy_fixture.py), from pixels to actions."""

import base64
import functools
import io
import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from oracle import tiny_policy
from oracle.tiny_policy import CASES, FIXTURE, change_json, change_step, relative_error
from support.serving import Server, serve

ROUTE = "/v1/actions"
USUAL = CASES["lerobot"]
EXACT = ("-ctk", "f32", "-ctv", "f32")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory) -> Callable[[str], Path]:
    @functools.cache
    def write(name: str) -> Path:
        folder = tmp_path_factory.mktemp(name)
        CASES[name].write(folder)
        return folder

    return write


@pytest.fixture(scope="module")
def server(hearth_bin, folder_of) -> Iterator[Server]:
    with serve(hearth_bin, folder_of("lerobot"), "-dev", "CPU") as running:
        yield running


@pytest.fixture
def error_of(hearth_bin) -> Callable[..., float]:
    def measure(name: str, model: Path, *flags: object) -> float:
        with serve(hearth_bin, model, *flags) as running:
            return relative_error(np.load(FIXTURE)[name], running.json(ROUTE, CASES[name].request())["actions"])

    return measure


@pytest.mark.parametrize("name", CASES)
def test_actions_agree_on_every_device(name, folder_of, devices, error_of):
    for device in devices:
        is_reference = device == "reference"
        error = error_of(name, folder_of(name), "-dev", device, *(EXACT if is_reference else ()))
        print(f"{name} on {device}: {error:.1e}")
        assert error < (1e-5 if is_reference else 3e-3), device


@pytest.mark.parametrize(
    ("weight_type", "least", "most"), [("F32", 0, 1e-5), ("F16", 0, 1e-4), ("Q8_0", 1e-3, 2e-2), ("Q4_0", 2e-2, 0.2)]
)
def test_a_converted_file_holds_the_whole_policy(weight_type, least, most, hearth, folder_of, error_of, tmp_path):
    hearth("convert", folder_of("relative"), tmp_path / "policy.gguf", weight_type)
    assert least <= error_of("relative", tmp_path / "policy.gguf", "-dev", "reference", *EXACT) < most


def test_a_seed_gives_the_same_bits_in_a_new_process(hearth, folder_of, devices):
    for device in devices[1:]:
        flags = ("bench", "-m", folder_of("relative"), "-dev", device, "-o", "json")
        first, again, other = (json.loads(hearth(*flags, "-r", 1, "-t", 2, "--views", n).stdout) for n in (2, 2, 1))
        assert first["checksum"] == again["checksum"] != other["checksum"]


def test_a_reply_names_the_seed_that_repeats_it(server):
    first, second = (server.json(ROUTE, USUAL.request(noise=None)) for _ in range(2))
    assert first["seed"] != second["seed"] and first["actions"] != second["actions"]
    assert server.json(ROUTE, USUAL.request(noise=None, seed=first["seed"]))["actions"] == first["actions"]


def test_the_drawn_noise_is_standard_normal(hearth_bin, folder_of, tmp_path):
    """With no velocity and no statistics, the actions are the noise."""
    folder = shutil.copytree(folder_of("lerobot"), tmp_path / "policy")
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        first, end = entry["data_offsets"]
        if name.startswith("action_out_proj"):
            data[start + first : start + end] = bytes(end - first)
    (folder / "model.safetensors").write_bytes(data)
    change_step(folder, "unnormalizer_processor", norm_map={})
    sizes = "pi05.chunk_length=int:200,pi05.action.size=int:32,pi05.denoise_steps=int:1"
    with serve(hearth_bin, folder, "-dev", "CPU", "--override-kv", sizes) as running:
        noise = np.array(running.json(ROUTE, USUAL.request(noise=None, seed=7))["actions"])
    assert noise.shape == (200, 32) and abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.04
    assert 0.03 < np.mean(abs(noise) > 2) < 0.06


def test_calls_leave_nothing_behind_and_take_turns(server):
    fewer = USUAL.request(instruction="up")
    del fewer["images"]["base"]
    requests = [USUAL.request(), fewer]
    expected = [server.json(ROUTE, request)["actions"] for request in requests]
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(lambda r: server.json(ROUTE, r)["actions"], requests * 3)) == expected * 3
    assert relative_error(np.array(expected[0]), expected[1]) > 0.03


def test_a_file_is_seen_as_its_pixels(server):
    image = pytest.importorskip("PIL.Image")
    images = {}
    for camera, view in USUAL.views().items():
        image.fromarray(view).save(file := io.BytesIO(), "PNG")
        images[f"observation.images.{camera}"] = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    assert server.json(ROUTE, USUAL.request(images=images))["actions"] == server.json(ROUTE, USUAL.request())["actions"]


def test_the_state_can_be_padded_as_older_lerobot_did(hearth_bin, folder_of, server):
    with serve(hearth_bin, folder_of("lerobot"), "-dev", "CPU", "--override-kv", "pi05.pad_state=bool:true") as padding:
        tokens = [running.json(ROUTE, USUAL.request())["prefix_tokens"] for running in (server, padding)]
    assert tokens[1] - tokens[0] == (32 - 8) * len(" 128")


def test_the_policy_is_described(hearth, folder_of, server):
    sizes = {"image_side": 70, "state_size": 8, "action_size": 7, "chunk_length": 20, "noise_size": 32}
    expected = sizes | {"cameras": ["base", "left_wrist", "right_wrist"], "denoise_steps": 10}
    assert server.json("/props")["policy"] == expected
    info = ("info", "-m", folder_of("lerobot"), "-dev", "CPU")
    assert json.loads(hearth(*info, "-o", "json").stdout)["policy"] == expected
    assert "20 actions of 7 values" in hearth(*info).stdout
    for path in ("/health", "/v1/models", "/slots", "/metrics", "/lora-adapters"):
        assert server.fetch(path)[0].status == 200, path


def test_bench_times_each_phase(hearth, folder_of):
    flags = ("bench", "-m", folder_of("relative"), "-dev", "CPU", "-t", 1, "-r", 3, "--profile")
    report = json.loads(hearth(*flags, "-o", "json").stdout)
    for part in ("chunk", "prepare", "vision", "prefix", "denoise"):
        assert 0 < report[part]["median_ms"] <= report[part]["p99_ms"]
    attention = {row["phase"]: row["count"] for row in report["profile"] if row["shape"].endswith("8/1x16")}
    assert attention == {"prefix": 2, "denoise": 3 * 4}
    assert report["checksum"] in hearth(*flags).stdout


def test_the_example_closes_the_loop(hearth_bin, folder_of):
    command = [hearth_bin.parent / "control_loop", folder_of("relative"), "pick up the cup", "3"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len({float(line.split()[-1]) for line in lines}) == 3


def pixels(width: object, height: object, length: int) -> dict:
    return {"base": {"width": width, "height": height, "rgb": base64.b64encode(bytes(length)).decode()}}


@pytest.mark.bad_input
def test_a_bad_observation_is_refused(server):
    cut_png = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0").decode()
    for fields, words in [
        ({"images": None}, "'images'"),
        ({"images": {"base": None}}, "at least one camera"),
        ({"images": {"head": cut_png}}, "no camera 'head', only base, left_wrist, right_wrist"),
        ({"images": {"base": cut_png}}, "camera base"),
        ({"images": {"base": ""}}, "camera base"),
        ({"images": {"base": 3}}, "a view must be"),
        ({"images": pixels(2, 2, 12) | {"observation.images.base": cut_png}}, "two views"),
        ({"images": pixels(2, 2, 11)}, "11 bytes are not 2 by 2"),
        ({"images": pixels(2, None, 12)}, "'height'"),
        ({"images": pixels(2**31, 2**31, 3)}, "too large"),
        ({"instruction": None}, "needs an instruction"),
        ({"instruction": "x" * 200}, "the policy reads only 200"),
        ({"state": None}, "has 0 values, but the policy takes 8"),
        ({"state": [0] * 9}, "has 9 values"),
        ({"state": [1e39] * 8}, "finite"),
        ({"state": ["1"] * 8}, "finite"),
        ({"noise": [[0] * 32]}, "20 arrays of 32"),
        ({"seed": 1}, "only one of"),
        ({"noise": None, "seed": 0.5}, "'seed'"),
        ({"sate": [0]}, "'sate' is none of"),
    ]:
        assert words in server.refusal(ROUTE, USUAL.request(**fields)), fields
    assert len(server.json(ROUTE, USUAL.request(images=pixels(5000, 1, 15000), instruction=""))["actions"]) == 20


@pytest.mark.bad_input
def test_a_policy_and_a_language_model_refuse_each_others_work(hearth, hearth_bin, folder_of, server, synth):
    for path in ("/completion", "/v1/chat/completions", "/v1/embeddings", "/slots/0?action=erase"):
        assert "robot policy" in server.refusal(path, {"prompt": "a"})
    with serve(hearth_bin, synth("tiny-llama"), "-dev", "CPU") as text:
        assert "not a robot policy" in text.refusal(ROUTE, USUAL.request())
    for words in [
        ("chat", "-p", "a"),
        ("chat", "-no-cnv", "-p", "a"),
        ("perplexity", "-c", 8, "-p", "a" * 40),
        ("bench", "-p", 8),
        ("bench", "-ngl", 2),
        ("bench", "--rope-scale", 2),
        ("bench", "-dev", "CPU,reference"),
    ]:
        done = hearth(*words, "-m", folder_of("relative"), check=False)
        assert done.returncode == 1 and "robot policy" in done.stderr.splitlines()[-1], words
    flags = ("--override-kv", "pi05.version=int:2")
    assert "has version 2" in hearth("info", "-m", folder_of("relative"), *flags, check=False).stderr


def configure(**fields: object) -> Callable[[Path], None]:
    return lambda folder: change_json(folder / "config.json", lambda config: config.update(fields))


def rename(old: str, new: str) -> Callable[[Path], None]:
    return lambda folder: tiny_policy.rename_tensors(folder, lambda name: name.replace(old, new))


def add_step(folder: Path) -> None:
    change_json(folder / "policy_postprocessor.json", lambda p: p["steps"].append({"registry_name": "clip"}))


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("lerobot", configure(type="smolvla"), "only pi0.5, and this is smolvla"),
        ("lerobot", configure(use_visual_memory=True), "earlier observations"),
        ("lerobot", configure(chunk_size=0), "chunk_length is 0"),
        ("lerobot", configure(input_features={"observation.state": {"shape": [8]}}), "has 0 cameras"),
        ("lerobot", configure(output_features={"action": {"shape": [6]}}), "lack action.q01 as 6 floats"),
        ("lerobot", add_step, "the step clip"),
        ("lerobot", lambda f: change_step(f, "normalizer_processor", norm_map={"STATE": "LOG"}), "unknown kind"),
        ("lerobot", lambda f: (f / "tokenizer.json").unlink(), "PaliGemma's tokenizer is missing"),
        ("lerobot", lambda f: (f / "statistics.safetensors").unlink(), "statistics.safetensors"),
        ("lerobot", lambda f: (f / "policy_preprocessor.json").unlink(), "policy_preprocessor.json"),
        ("lerobot", rename("action_in_proj.bias", "state_proj.bias"), "state_proj.bias has no place"),
        ("lerobot", rename("layers.1.mlp.up_proj.weight", "layers.1.mlp.up_proj.bias"), "ffn_up.weight is missing"),
        ("openpi", rename("time_mlp", "action_time_mlp"), "like pi0"),
        ("openpi", configure(discrete_state_input=None), "whether the prompt holds the state"),
        ("openpi", configure(delta_action_mask=[1]), "delta_action_mask"),
        ("openpi", lambda f: shutil.copytree(f / "assets/owner", f / "assets/other"), "statistics of 2 robots"),
        ("openpi", lambda f: (f / "norm_stats.json").write_text("{}"), "state needs q01 and q99"),
    ],
)
def test_a_bad_checkpoint_is_refused(name, damage, words, hearth, folder_of, tmp_path):
    damage(shutil.copytree(folder_of(name), tmp_path / "policy"))
    done = hearth("bench", "-m", tmp_path / "policy", "-dev", "CPU", "-r", 1, check=False)
    assert done.returncode == 1 and words in done.stderr
