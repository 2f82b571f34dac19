"""DeepSeek V4 against saved logits of transformers, in each form of its files; and what is refused."""

import json

import gguf
import numpy as np
import pytest
from oracle import deepseek4, exl3, tiny
from oracle.deepseek4 import CONFIG, KEPT_ROWS, TOKENS
from oracle.logits import DEVICE_BOUND, REFERENCE_BOUND, float_bound, mean_kl
from oracle.make_fixtures import FIXTURES
from oracle.rewrite import change_tensors, rewrite, set_key
from templates.conversations import REQUESTS
from templates.rendering import by_hearth, by_jinja2, texts

DEVICES = ["reference", "CPU"]
BLOCK = f"blk.{CONFIG['num_hidden_layers']}."


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return deepseek4.write_as_published(tmp_path_factory.mktemp("deepseek4"))


@pytest.fixture(scope="module")
def converted(hearth, published):
    hearth("convert", published, published / "converted.gguf", "F32")
    return published / "converted.gguf"


@pytest.fixture
def kl(logits_of):
    def measure(model, device: str = "reference", *flags: object, count: int = len(TOKENS)) -> float:
        found = logits_of(model, device, "-t", 1, *flags, tokens=TOKENS[:count])[KEPT_ROWS]
        return mean_kl(np.load(FIXTURES / "deepseek4.npy")[: len(found)], found)

    return measure


def test_the_checkpoint_agrees_with_transformers(published, kl):
    assert kl(published) <= REFERENCE_BOUND


@pytest.mark.parametrize("rows", [1, 37, 512])
def test_the_converted_file_agrees_however_the_rows_are_cut(converted, kl, devices, rows):
    for device in devices if rows == 1 else devices[1:]:
        assert kl(converted, device, "-ub", rows) <= float_bound(device), device


def swap_halves(values: np.ndarray) -> np.ndarray:
    return np.roll(values, values.shape[-1] // 2, axis=-1)


MISTAKES = {
    "one pool too many": set_key("attention.indexer.top_k", 6),
    "a window one too long": set_key("attention.sliding_window", 13),
    "one base for all layers": set_key("attention.compress_rope_freq_base", 5000.0),
    "one round of Sinkhorn": set_key("hyper_connection.sinkhorn_iterations", 1),
    "no caps on the GLU": lambda keys, _tensors: keys.update(swiglu_clamp_exp=0.0, swiglu_clamp_shexp=0.0),
    "pools of 128 that ignore a token's place": change_tensors("2.attn_compressor_ape.weight", np.zeros_like),
    "overlapping pools that mix up their halves": change_tensors("1.attn_compressor_ape.weight", swap_halves),
    "another token's experts": change_tensors("tid2eid.weight", lambda ids: np.roll(ids, 1, axis=0)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_even_the_looser_bound(mistake, converted, kl, tmp_path):
    assert kl(rewrite(converted, tmp_path / "wrong.gguf", MISTAKES[mistake]), "CPU") > DEVICE_BOUND


def test_a_checkpoint_as_transformers_saves_it(kl, tmp_path):
    old = (
        "compress_ratios",
        "num_hash_layers",
        "qk_rope_head_dim",
        "rope_scaling",
        "rope_theta",
        "compress_rope_theta",
    )
    config = {key: value for key, value in CONFIG.items() if key not in old} | {
        "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "partial_rotary_factor": 0.25,
        "rope_parameters": {
            "main": {"rope_type": "default", "rope_theta": CONFIG["rope_theta"]},
            "compress": CONFIG["rope_scaling"] | {"rope_theta": CONFIG["compress_rope_theta"], "attention_factor": 1.0},
        },
    }
    tensors = {
        "model." + name.replace("hc_head_", "hc_head.hc_").replace("kv_norm", "norm"): values
        for name, values in deepseek4.tensors()[1].items()
    }
    assert kl(tiny.write(tmp_path / "saved", config, tensors), count=140) <= REFERENCE_BOUND


def drop_the_block(keys, tensors):
    keys["block_count"] -= 1  # as in early files, which still declare the block
    for name in [name for name in tensors if name.startswith(BLOCK)]:
        del tensors[name]


def keep_the_block(_keys, tensors):
    """As llama.cpp's converter writes it."""
    halves = [tensors.pop(f"{BLOCK}nextn.{part}_proj.weight") for part in "eh"]
    tensors[f"{BLOCK}nextn.eh_proj.weight"] = np.concatenate(halves, axis=1)
    for name in list(tensors):
        if name.startswith(f"{BLOCK}output_hc_"):
            tensors[name.removeprefix(BLOCK)] = tensors.pop(name)
        elif name.startswith("blk.") and not name.startswith(BLOCK):
            del tensors[name]


def test_the_mtp_block_in_the_checkpoint_in_the_file_and_beside_it(
    published, converted, kl_of_block, devices, tmp_path
):
    assert kl_of_block("deepseek4", published) <= REFERENCE_BOUND
    for device in devices[1:]:
        assert kl_of_block("deepseek4", converted, device) <= DEVICE_BOUND, device
    plain = rewrite(converted, tmp_path / "plain.gguf", drop_the_block)
    block = rewrite(converted, tmp_path / "mtp.gguf", keep_the_block)
    assert kl_of_block("deepseek4", plain, block=block) <= REFERENCE_BOUND


def test_quantizing_keeps_what_must_not_be_rounded(hearth, published, kl, tmp_path):
    hearth("convert", published, tmp_path / "small.gguf", "Q8_0")
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "small.gguf").tensors}
    expected = {"0.ffn_gate_tid2eid": "I32", "0.ffn_up_exps": "MXFP4", "1.attn_compressor_ape": "F32"}
    expected |= {"1.hc_ffn_fn": "F32", "1.attn_output_a": "Q8_0"}
    assert {name: types[f"blk.{name}.weight"] for name in expected} == expected
    assert kl(tmp_path / "small.gguf", "CPU") < 0.05


def test_an_exl3_checkpoint_is_the_floats_it_means(hearth, logits_of, devices, tmp_path):
    config = CONFIG | {"num_attention_heads": 8, "o_groups": 8, "num_hidden_layers": 1, "compress_ratios": [4, 0]}
    config |= {"moe_intermediate_size": 128}
    meant = {name: values for name, values in deepseek4.tensors_of(config)[1].items() if not name.startswith("mtp.")}
    stored = dict(meant)
    for name in [name for name in meant if ".w" in name.removesuffix(".weight")]:
        key, whole = name.removesuffix(".weight"), stored.pop(name)
        parts = {key: whole}
        if key.endswith("wo_a"):
            parts = {f"{key}.slice.{group}": part for group, part in enumerate(np.split(whole, 8))}
        made = [exl3.random_matrix(part, like, "mul1", 2) for part, like in parts.items()]
        meant[name] = np.concatenate([floats for _, floats in made])
        stored |= {part: values for tensors, _ in made for part, values in tensors.items()}
    tokens = TOKENS[:30]
    expected = logits_of(tiny.write(tmp_path / "floats", config, meant), "reference", tokens=tokens)
    folder = tiny.write(tmp_path / "exl3", config | {"quantization_config": {"quant_method": "exl3"}}, stored)
    assert mean_kl(expected, logits_of(folder, "reference", tokens=tokens)) <= REFERENCE_BOUND
    hearth("convert", folder, tmp_path / "exl3.gguf", "EXL3")
    for device in devices[1:]:
        found = logits_of(tmp_path / "exl3.gguf", device, "-t", 1, tokens=tokens)
        assert mean_kl(expected, found) <= DEVICE_BOUND, device


def test_the_supplied_template_is_the_published_one_but_for_its_list_of_tools(converted, llama_cpp_source):
    own = gguf.GGUFReader(converted).fields["tokenizer.chat_template"].contents()
    theirs = (llama_cpp_source / "models" / "templates" / "deepseek-ai-DeepSeek-V4.jinja").read_text("utf-8")
    requests = [request for request in REQUESTS if not request.get("tools")]
    pairs = zip(texts(by_hearth([(own, requests)])[0]), texts(by_jinja2(theirs, requests)), strict=True)
    compared = [(ours, expected) for ours, expected in pairs if expected]
    assert [ours for ours, _ in compared] == [expected for _, expected in compared]
    assert len(compared) > 20 and any('string="false"' in text for text, _ in compared)


# ---- What is refused ----


@pytest.fixture
def refusal(hearth, tmp_path):
    def run(model) -> str:
        (tmp_path / "tokens.txt").write_text("1 2 3 4")
        done = hearth("perplexity", "-m", model, "-dev", "reference", "--tokens", tmp_path / "tokens.txt", check=False)
        assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr

    return run


BAD_FILES = {
    "token 0 2 different experts below 4": change_tensors("tid2eid.weight", lambda ids: ids + 4),
    "does not give token 0 2 different": change_tensors("tid2eid.weight", np.zeros_like),
    "attn_kv.weight is I32": change_tensors("attn_kv.weight", lambda values: values.astype(np.int32)),
    "the SwiGLU limits are 7 and 10": set_key("swiglu_clamp_exp", 7.0),
    "attention factor must be 1": set_key("rope.scaling.attn_factor", 2.0),
    "must share one key": set_key("attention.head_count_kv", 2),
    "512 values do not make 3 equal groups": set_key("attention.output_group_count", 3),
    "blocks of 100 tokens are no power of two": set_key("attention.compress_ratios", [0, 4, 100, 0]),
}


@pytest.mark.bad_input
@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file(words, converted, refusal, tmp_path):
    assert words in refusal(rewrite(converted, tmp_path / "bad.gguf", BAD_FILES[words]))


BAD_CHECKPOINTS = {
    "does not give layer 1 0, 4 or 128": ({"compress_ratios": [0]}, {}),
    "rates must be 4 and above 4": ({"compress_rate_csa": 8}, {}),
    "must be hash_moe and then moe": ({"mlp_layer_types": ["moe", "hash_moe", "moe"]}, {}),
    "scoring_func is not": ({"scoring_func": "sigmoid"}, {}),
    "wkv.scale must be 1 x 2 scales": ({}, {"layers.0.attn.wkv.scale": np.ones((1, 1), np.uint8)}),
    "w1.scale is F32": ({}, {"layers.0.ffn.experts.1.w1.scale": np.ones((32, 5), np.float32)}),
    "experts.1.w1.weight are missing": ({}, {"layers.0.ffn.experts.1.w1.scale": None}),
    "wkv.weight is F8_E4M3": ({}, {"layers.0.attn.wkv.scale": None}),
    "head.weight has scales but is F32": ({}, {"head.scale": np.ones((3, 2), np.uint8)}),
    "different experts": ({}, {"layers.0.ffn.gate.tid2eid": np.full((288, 2), 1 << 32) + np.arange(2)}),
}


@pytest.mark.bad_input
@pytest.mark.parametrize("words", BAD_CHECKPOINTS)
def test_a_bad_checkpoint(words, refusal, tmp_path):
    fields, changes = BAD_CHECKPOINTS[words]
    tensors = {name: values for name, values in (deepseek4.tensors()[0] | changes).items() if values is not None}
    assert words in refusal(tiny.write(tmp_path / "bad", CONFIG | fields, tensors))


@pytest.mark.bad_input
def test_any_number_in_the_config_is_run_or_refused(hearth, tmp_path):
    folder = deepseek4.write_as_published(tmp_path / "model")
    (tmp_path / "tokens.txt").write_text("1 2 3 4 5")
    for field in [field for field, value in CONFIG.items() if type(value) is int]:
        for value in [0, 3, 2**29]:
            (folder / "config.json").write_text(json.dumps(CONFIG | {field: value}))
            done = hearth(
                "perplexity", "-m", folder, "-dev", "reference", "--tokens", tmp_path / "tokens.txt", check=False
            )
            assert done.returncode == 0 or "hearth: error: " in done.stderr, (field, value)


# ---- Live ----


@pytest.mark.slow
def test_every_row_agrees_with_transformers(converted, logits_of):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    expected = deepseek4.model_logits()
    assert mean_kl(expected[KEPT_ROWS], np.load(FIXTURES / "deepseek4.npy")) < 1e-6, "the fixture is out of date"
    assert mean_kl(deepseek4.block_logits(), np.load(FIXTURES / "deepseek4-mtp.npy")) < 1e-6
    for device in DEVICES:
        assert mean_kl(expected, logits_of(converted, device, tokens=TOKENS)) <= float_bound(device), device
