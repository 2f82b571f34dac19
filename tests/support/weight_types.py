"""The weight types of the gguf package, which lags behind llama.cpp."""

import gguf
import numpy as np
import pytest


def known_to_package(name: str):
    try:
        kind = gguf.GGMLQuantizationType[name]
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except (KeyError, NotImplementedError):
        pytest.skip(f"this gguf package cannot decode {name}: set LLAMA_CPP_SOURCE to a newer llama.cpp")
    return kind
