/* An input as a folder: each part is a file's name, on a line, and its content.
 *
 * Weights would only slow a fuzzer down, so these two kinds may be described in JSON instead. Data is zeros, or repeats
 * the bytes of an optional last item in hexadecimal.
 *   .gguf          {"KEY": value or list, "tensors": {"NAME": ["Q8_0", [32, 64], "hex"]}}
 *   .safetensors   {"NAME": ["BF16", [64, 32], "hex"]}, where any other value goes into the header as it is */
#pragma once

#include "fuzz/fuzz.h"

#define FOLDER "input"

/* Replaces the content of FOLDER. */
void files_lay_out(key_text input);

/* Fills empty bytes with a described GGUF file, whose data is all zeros. */
void files_make_gguf(json_t *description, bytes *out);
