"""An MTP block answers to transformers' layers however it is given, and conversations keep its cache."""

import json
import re

import gguf
import numpy as np
import pytest
from oracle import mtp, tiny
from oracle.llama_server import llama_server
from oracle.logits import float_bound
from oracle.rewrite import rewrite
from oracle.tiny_configs import CONFIGS
from support.serving import serve

# With a least probability, the number of drafted tokens follows every change in the block's logits.
FIXED = ("--spec-type", "draft-mtp", "--no-spec-smart", "--spec-draft-p-min", 0.3, "-ub", 16, "-c", 256)


def keep_the_block(keys, tensors):
    for key in [key for key in tensors if key.startswith("blk.")]:
        if not key.startswith(f"blk.{keys['block_count'] - 1}."):
            del tensors[key]


def drop_the_block(keys, tensors):
    keys["block_count"] -= keys.pop("nextn_predict_layers")
    for key in [key for key in tensors if key.startswith(f"blk.{keys['block_count']}.")]:
        del tensors[key]


@pytest.mark.parametrize("name", mtp.NAMES)
def test_a_checkpoints_block_on_each_device(kl_of_block, tiny_folder, devices, name):
    for device in devices:
        assert kl_of_block(name, tiny_folder(name), device) < float_bound(device), device
        if device != "CPU":
            assert kl_of_block(name, tiny_folder(name), device, layers=1) < float_bound("CPU"), device


@pytest.mark.parametrize("name", mtp.NAMES)
def test_a_converted_block_in_the_file_and_beside_it(kl_of_block, tiny_gguf, tmp_path, name):
    whole = tiny_gguf(name)
    block = rewrite(whole, tmp_path / "mtp é.gguf", keep_the_block)
    plain = rewrite(whole, tmp_path / "plain.gguf", drop_the_block)
    assert kl_of_block(name, whole) < float_bound("reference")
    assert kl_of_block(name, plain, block=block) < float_bound("reference")


def test_input_matrices_that_cannot_be_joined_stay_apart(kl_of_block, tmp_path):
    name = "qwen4exp-wrapped"
    tensors = tiny.weights(CONFIGS[name]) | tiny.published_block(CONFIGS[name])
    tensors["mtp.fc_hidden.weight"] = tensors["mtp.fc_hidden.weight"].astype(np.float16)
    assert kl_of_block(name, tiny.write(tmp_path, CONFIGS[name], tensors), "CPU") < float_bound("reference")


def ask(server, tokens: list[int], **fields) -> tuple:
    body = {"prompt": tokens, "n_predict": 60, "temperature": 3, "seed": 1, "ignore_eos": True, "return_tokens": True}
    reply = server.json("/completion", body | fields)
    timings = reply["timings"]
    return (reply["tokens"], timings["draft_n"], timings["draft_n_accepted"]), timings["prompt_n"]


def test_a_resumed_conversation_drafts_like_a_fresh_one(hearth_bin, tiny_folder, devices, tmp_path):
    for device in devices[1:]:
        flags = (hearth_bin, tiny_folder("qwen35"), *FIXED, "-dev", device, "-np", 1, "--slot-save-path", tmp_path)
        on_disk = (*flags, "--cache-dir", tmp_path / device)
        with serve(*on_disk) as server:
            chat = [*tiny.tokens(), *ask(server, tiny.tokens())[0][0], 5]
            server.json("/slots/0?action=save", {"filename": "chat"})
            ask(server, tiny.tokens()[::-1] * 2)  # takes the sequence and its pages
            resumed = [ask(server, chat)]
        with serve(*on_disk) as server:
            resumed.append(ask(server, chat))
        with serve(*flags) as server:
            server.json("/slots/0?action=restore", {"filename": "chat"})
            resumed.append(ask(server, chat))
            fresh, read = ask(server, chat, cache_prompt=False)
        assert read == len(chat) and 0 < fresh[2] < fresh[1] < 3 * 50
        assert all(reply == fresh and count <= 8 for reply, count in resumed), (device, fresh, resumed)
        with serve(*on_disk, "--spec-type", "none") as server:  # its pages have no room for the block's cells
            assert ask(server, chat) == ((fresh[0], 0, 0), len(chat))


@pytest.mark.parametrize("name", ["glm4moe", "deepseek3"])
def test_a_block_leaves_a_model_free_to_shift_and_to_go_on_from_anywhere(hearth_bin, tiny_folder, name):
    def run(*flags):
        with serve(hearth_bin, tiny_folder(name), *flags, "-c", 128, "-ub", 16, "--context-shift") as server:
            return [ask(server, tiny.tokens(), n_predict=120), ask(server, [*tiny.tokens()[:37], 5])]

    drafted, plain = run(*FIXED), run("--spec-type", "none")
    assert [((tokens, 0, 0), read) for (tokens, _, _), read in drafted] == plain
    (_, count, accepted), _ = drafted[0]
    assert 0 < accepted < count and drafted[1][0][1] > 0 and drafted[1][1] == 1


def test_the_head_is_held_once_and_the_block_is_counted(hearth, tiny_gguf, devices):
    def memory(device: str, *flags) -> dict:
        done = hearth("info", "-m", path, "-dev", device, "-c", 256, "-o", "json", *flags)
        return json.loads(done.stdout)["devices"][0]

    path = tiny_gguf("qwen35moe-wrapped")
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}
    block = sum(size for name, size in sizes.items() if name.startswith("blk.4."))
    for device in devices:
        plain, drafting = memory(device, "--spec-type", "none"), memory(device)
        assert block <= drafting["weight_bytes"] - plain["weight_bytes"] < block + sizes["output.weight"], device
        assert drafting["cache_bytes"] > plain["cache_bytes"]


@pytest.mark.bad_input
def test_a_block_that_does_not_fit_is_refused_by_name(hearth, tiny_gguf, tmp_path):
    def changed(name: str, *changes):
        return rewrite(whole, tmp_path / name, lambda *both: [change(*both) for change in changes])

    def partial(_keys, tensors):
        del tensors["blk.4.attn_q.weight"]

    def narrow(_keys, tensors):
        tensors["blk.4.nextn.hnorm.weight"] = np.ones(32, np.float32)

    def deeper(keys, _tensors):
        keys["block_count"] += 1

    def other_words(keys, _tensors):
        keys["tokenizer.ggml.tokens"][90] = "zz"

    whole, only_mtp = tiny_gguf("qwen35"), ("--spec-type", "draft-mtp")
    for flags, message in [
        (("-md", changed("a", keep_the_block, partial)), r"block in .*a: tensor blk\.4\.attn_q\.weight is missing"),
        (("-md", changed("b", keep_the_block, narrow)), r"tensor blk\.4\.nextn\.hnorm\.weight is 32"),
        (("-md", changed("c", keep_the_block, deeper)), "follows 5 layers, and the model has 4"),
        (("-md", changed("d", keep_the_block, other_words)), "its vocabulary differs: token 90"),
        (("-md", changed("e", keep_the_block), "--spec-type", "draft-simple"), "holds only an MTP block"),
        (("-md", changed("f", drop_the_block), *only_mtp), "has no MTP block"),
        (("-md", tiny_gguf("glm4moe"), *only_mtp), "its architecture is 'glm4moe'"),
        (("-m", changed("g", partial), *only_mtp), r"the MTP block: tensor blk\.4\.attn_q\.weight is missing"),
        (("-m", tmp_path / "e"), "holds only an MTP block"),
    ]:
        done = hearth("info", "-m", whole, *flags, check=False)
        assert done.returncode == 1 and re.search(message, done.stderr), done.stderr
    assert "MTP block is not used: tensor blk.4.attn_q" in hearth("info", "-m", tmp_path / "g").stderr
    assert "n-grams draft in its place" in hearth("info", "-m", tmp_path / "f", *only_mtp).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", mtp.NAMES[:2])
def test_llama_cpp_drafts_the_same_from_the_converted_file(hearth, hearth_bin, llama_cpp, tmp_path, name):
    """Early builds give the block the state from before the last norms, which is the same if their gains are 1."""

    config, path = CONFIGS[name] | {"tie_word_embeddings": False}, tmp_path / "converted.gguf"
    tensors = tiny.weights(config) | tiny.published_block(config)
    tensors |= dict.fromkeys(["model.norm.weight", "mtp.norm.weight"], np.zeros(config["hidden_size"], np.float32))
    head = tensors["lm_head.weight"]  # one of four letters always wins, so that many drafts are right by chance
    head[ord("a") : ord("e")] = np.concatenate([head[:2], -head[:2]])
    head[: ord("a")] = head[ord("e") :] = 0
    hearth("convert", tiny.write(tmp_path / "checkpoint", config, tensors), path, "F32")
    flags = ("--spec-type", "draft-mtp", "--spec-draft-n-max", 3, "--spec-draft-p-min", 0, "-np", 1, "-c", 256)
    flags += ("-ctk", "f32", "-ctv", "f32", "-dev", "none")
    with serve(hearth_bin, path, *flags, "--no-spec-smart") as own:
        for first in range(0, 80, 20):
            fields = {"tokens": tiny.tokens()[first:], "temperature": 0, "cache_prompt": False}
            fields["stop"] = [bytes(ask(own, **fields)[0][0][:50]).decode()]  # near a limit the two draft differently
            # A new process each time, since the last request's state would enter the block's first cell.
            with llama_server(llama_cpp("llama-server"), path, *flags, "-fa", "off") as other:
                tokens, drafted, _ = ask(other, **fields)[0]
            assert ask(own, **fields)[0][:2] == (tokens, drafted) and 3 * 20 < drafted < 3 * 49
