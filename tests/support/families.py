"""The families with residual streams, which the tests' build of llama.cpp cannot run."""

import pytest

WITH_STREAMS = ("qwen4exp", "deepseek4", "glm5-next")


def skip_if_new_to_llama_cpp(model: str) -> None:
    if any(family in model for family in WITH_STREAMS):
        pytest.skip("llama.cpp b9222 lacks this family")
