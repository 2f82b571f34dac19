/* A Hugging Face checkpoint, seen as the GGUF file that llama.cpp's converter would make of it. */
#pragma once

#include "format/source.h"

/* Reads config.json, the tokenizer and the headers of the safetensors files. A tensor that needs no change is
 * mapped; any other is computed when its data is asked for. Matrices keep their type, and all else becomes F32.
 * Image encoders (checkpoint_tower.h) and sound encoders are left out, and so are all MTP blocks but the first. */
source *checkpoint_open(const char *folder, error *err);

/* Whether config.json is that of a robot policy. Reads nothing else. */
bool checkpoint_holds_policy(const char *folder);
