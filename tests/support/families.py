"""The families with residual streams, which neither every GPU nor the tests' build of llama.cpp can run."""

import pytest

WITH_STREAMS = ("qwen4exp", "deepseek4", "glm5-next")


def has_streams(model: str) -> bool:
    return any(family in model for family in WITH_STREAMS)


def able_devices(devices: list[str], model: str) -> list[str]:
    return [device for device in devices if device.startswith(("reference", "CPU", "Vulkan")) or not has_streams(model)]


def skip_if_new_to_llama_cpp(model: str) -> None:
    if has_streams(model):
        pytest.skip("llama.cpp b9222 lacks this family")
