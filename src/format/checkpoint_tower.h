/* The image encoder of a Hugging Face checkpoint, seen as the mmproj file that llama.cpp's converter would make. */
#pragma once

#include "base/arena.h"
#include "format/safetensors.h"
#include "format/source.h"

/* Whether `folder` is a checkpoint whose config.json describes an image encoder, known to Hearth or not. */
bool checkpoint_has_tower(const char *folder);

/* Reads config.json, the image processor's settings and the headers of the safetensors files. */
source *checkpoint_open_tower(const char *folder, error *err);

/* Adds to `out`, under the names of an mmproj file, the SigLIP tower whose tensors' names start with `prefix`.
 * `tensors` and `memory` must outlive `out`. */
bool checkpoint_add_siglip(source *out, const safetensors *tensors, const char *prefix, arena *memory, error *err);
