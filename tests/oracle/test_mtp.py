"""The MTP block's logits answer to transformers' layers, in every way that a block can be given."""

import subprocess

import numpy as np
import pytest
from oracle import mtp, tiny
from oracle.logits import float_bound, mean_kl
from oracle.make_fixtures import FIXTURES
from oracle.rewrite import rewrite


@pytest.fixture
def kl_of_block(hearth_bin):
    def measure(name: str, model, device: str = "reference", layers: int = 0, block: object = "") -> float:
        tokens = tiny.tokens()[: mtp.ROWS[-1] + mtp.DEPTH]
        command = [hearth_bin.parent / "mtp_logits", model, device, layers, block, mtp.FIRST_ROW, *tokens]
        done = subprocess.run(list(map(str, command)), capture_output=True)
        assert done.returncode == 0, done.stderr
        expected = np.load(FIXTURES / f"{name}-mtp.npy")
        return mean_kl(expected, np.frombuffer(done.stdout, np.float32).reshape(expected.shape))

    return measure


@pytest.mark.parametrize("name", mtp.NAMES)
def test_a_checkpoints_block_on_each_device(kl_of_block, tiny_folder, devices, name):
    for device in devices:
        assert kl_of_block(name, tiny_folder(name), device) < float_bound(device), device
        if device != "CPU":
            assert kl_of_block(name, tiny_folder(name), device, layers=1) < float_bound("CPU"), device


@pytest.mark.parametrize("name", mtp.NAMES)
def test_a_converted_block_in_the_file_and_beside_it(kl_of_block, tiny_gguf, tmp_path, name):
    def keep_the_block(keys, tensors):
        for key in [key for key in tensors if key.startswith("blk.")]:
            if not key.startswith(f"blk.{keys['block_count'] - 1}."):
                del tensors[key]

    def drop_the_block(keys, tensors):
        keys["block_count"] -= keys.pop("nextn_predict_layers")
        for key in [key for key in tensors if key.startswith(f"blk.{keys['block_count']}.")]:
            del tensors[key]

    whole = tiny_gguf(name)
    block = rewrite(whole, tmp_path / "mtp é.gguf", keep_the_block)
    plain = rewrite(whole, tmp_path / "plain.gguf", drop_the_block)
    assert kl_of_block(name, whole) < float_bound("reference")
    assert kl_of_block(name, plain, block=block) < float_bound("reference")
