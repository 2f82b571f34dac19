/* A backend that has never run on its hardware checks itself against reference/ before a model is trusted to it.
 * A pass is remembered in the user's cache folder, for that device, driver, set of kernels and build. */
#pragma once

#include "plan/backend.h"

typedef struct first_use {
    const backend_kind *kind;
    const backend_options *options;
    const device_info *device;
    const char *module_path; /* the file that holds the kernels: its content stands for the build */
} first_use;

/* Takes a few seconds, unless a pass is remembered. A failure is never remembered. */
bool first_use_check(const first_use *use, error *err);
