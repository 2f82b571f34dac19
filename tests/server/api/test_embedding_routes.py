"""The shapes and norms of embeddings."""

import numpy as np
import pytest
from support.clients import CHAT, HELLO, openai_client


def raw(server, text: str) -> np.ndarray:
    ((vector,),) = (entry["embedding"] for entry in server.json("/embedding", {"content": text, "embd_normalize": -1}))
    return np.array(vector)


@pytest.mark.parametrize("dimensions", [256, 3, 2])
def test_openai_client_gets_the_same_vectors_as_floats_and_in_base64(embedder, dimensions):
    request = {"model": "any", "input": ["AB", [67, 68, 69]], "dimensions": dimensions}
    with openai_client(embedder) as client:
        packed, plain = (
            client.embeddings.create(**request),
            client.embeddings.create(**request, encoding_format="float"),
        )
    assert (plain.usage.prompt_tokens, [entry.index for entry in plain.data]) == (5, [0, 1])
    for one, other, text in zip(packed.data, plain.data, ["AB", "CDE"], strict=True):
        assert np.array_equal(np.float32(one.embedding), np.float32(other.embedding))
        expected = raw(embedder, text)[:dimensions]
        np.testing.assert_allclose(one.embedding, expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize(("given", "order", "length"), [(0, np.inf, 32760), (1, 1, 1), (3, 3, 1), (10**6, np.inf, 1)])
def test_norms(embedder, given, order, length):
    (entry,) = embedder.json("/embeddings", {"input": "AB", "embd_normalize": given})
    assert np.linalg.norm(entry["embedding"][0], order) == pytest.approx(length, rel=1e-5)


def test_without_pooling_each_token_has_a_vector(start, embedder):
    with start("-c", 256, "--embeddings", "--pooling", "none") as server:
        (entry,) = server.json("/embeddings", {"input": "ABC"})
        assert "--pooling none" in server.refusal("/v1/embeddings", {"input": "ABC"})
    np.testing.assert_allclose(np.mean(entry["embedding"], axis=0), raw(embedder, "ABC"), atol=1e-5)


def test_refusals(embedder):
    assert "exceeds the available context" in embedder.refusal("/v1/embeddings", {"input": ["A", "A" * 300]})
    assert "'input' is empty" in embedder.refusal("/v1/embeddings", {"input": ["A", ""]})
    assert "embeddings" in embedder.refusal(CHAT, {"messages": HELLO})
