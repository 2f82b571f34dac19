/* From settings to the library's objects. */
#pragma once

#include "cli/settings.h"

enum { SERVE_SEQUENCES = 4 }; /* without -np */

/* The next three in turn. */
hearth_model *open_model(settings *s, error *err);

/* Completes `s->model` from the other settings. Call once. */
bool complete_model_options(settings *s, error *err);

/* Downloads the model if need be, showing progress. Afterwards `s->model.path` is where it lies. Call once. */
bool locate_model(settings *s, error *err);

hearth_model *open_model_at(settings *s, const char *path, error *err);

/* For the commands that keep conversations: the folder of the flags, or one in the user's cache folder, or none. */
bool choose_cache_folder(settings *s, error *err);

/* The model as the person named it: the repository, or the last part of the path. NULL if memory is short. */
const char *model_label(settings *s);
