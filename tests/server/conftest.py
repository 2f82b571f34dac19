import functools

import pytest
from support.serving import serve


@pytest.fixture(scope="session")
def start(hearth_bin, synth):
    """`with start("--api-key", "k") as server` runs a server of its own on tiny-llama."""
    return functools.partial(serve, hearth_bin, synth("tiny-llama"))


@pytest.fixture(scope="session")
def server(start):
    """A server that the tests share."""
    with start("-c", 1024, "--alias", "tiny") as shared:
        yield shared
