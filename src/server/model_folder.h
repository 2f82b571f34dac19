/* The models in a folder, laid out as llama-server's --models-dir. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct found_model {
    struct found_model *next;
    const char *name, *path;
} found_model;

/* NAME.gguf, the first part of a split file, and a folder NAME that holds one of those or a checkpoint. Of two with one
 * name, the first path in the alphabet counts. The list is sorted by name and lies in `memory`. */
bool model_folder_list(const char *folder, arena *memory, found_model **first, error *err);

/* The image projector beside a listed model that has a folder to itself: the first in the alphabet, or NULL. */
bool model_folder_projector(const char *folder, const char *model_path, arena *memory, const char **path, error *err);
