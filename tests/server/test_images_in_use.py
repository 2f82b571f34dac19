"""A conversation about two images keeps its text with drafts, in shares, in small steps and after a restart."""

import pytest
from oracle import tiny_vision
from support.clients import CHAT, GREEDY
from support.pictures import data_url, picture, saved
from support.serving import serve

PLAIN = ("-c", 1024, "-v", "--spec-type", "none")


def asking(first_seed: int = 0, **fields) -> dict:
    files = saved(picture(72, 48, seed=first_seed)), saved(picture(40, 90, seed=1))
    first, second = ({"type": "image_url", "image_url": {"url": data_url(file)}} for file in files)
    content = [{"type": "text", "text": "one two " * 20}, first, {"type": "text", "text": "or"}, second]
    return GREEDY | {"messages": [{"role": "user", "content": content}], "max_tokens": 24} | fields


def said(reply: dict) -> dict:
    return reply["choices"][0]["message"]


@pytest.fixture(scope="module", params=["gemma3", "qwen35"])  # one reads an image at once, the other by its grid
def seeing(request, tmp_path_factory):
    return tiny_vision.write(request.param, tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def expected(hearth_bin, seeing):
    with serve(hearth_bin, seeing, *PLAIN) as server:
        texts = [said(server.json(CHAT, asking(seed))) for seed in (0, 5)]
    assert texts[0] != texts[1]
    return texts


def test_a_draft_model_changes_nothing(hearth_bin, seeing, expected):
    with serve(hearth_bin, seeing, "-c", 1024, "-md", seeing, "--no-spec-smart") as server:
        reply = server.json(CHAT, asking())
    assert said(reply) == expected[0] and reply["timings"]["draft_n"] > 0


@pytest.mark.parametrize("flags", [("-dev", "CPU,CPU", "-ts", "1,1"), ("-ub", 7)])
def test_cuts_change_nothing(hearth_bin, seeing, expected, flags):
    with serve(hearth_bin, seeing, *PLAIN, *flags) as server:
        assert said(server.json(CHAT, asking())) == expected[0]


def test_a_restart_encodes_only_an_image_that_is_new(hearth_bin, seeing, expected, tmp_path):
    flags = (*PLAIN, "--cache-dir", tmp_path)
    with serve(hearth_bin, seeing, *flags) as server:
        server.json(CHAT, asking(cache_prompt=True))
    with serve(hearth_bin, seeing, *flags) as server:
        assert said(server.json(CHAT, asking(cache_prompt=True))) == expected[0]
        assert "encoded an image" not in server.log()
        assert said(server.json(CHAT, asking(5, cache_prompt=True))) == expected[1]
        assert "encoded an image" in server.log()
