/* From settings to the library's objects. */
#pragma once

#include "cli/settings.h"

enum { SERVE_SEQUENCES = 4 }; /* without -np */

/* Downloads the model if need be and opens it, showing progress. Afterwards `s->model.path` is where it lies. */
hearth_model *open_model(settings *s, error *err);

/* The model as the person named it: the repository, or the last part of the path. NULL if memory is short. */
const char *model_label(settings *s);
