/* Libraries that are loaded at run time, and the folder where Hearth's own are kept. */
#pragma once

#include "base/error.h"

#include <stddef.h>

#ifdef _WIN32
#define MODULE_SUFFIX ".dll"
#define MODULE_EXPORT __declspec(dllexport)
#else
#define MODULE_SUFFIX ".so"
#define MODULE_EXPORT __attribute__((visibility("default")))
#endif

/* Without a final slash: the folder of the program or library that this code is linked into, after links are followed.
 * An installed libhearth has its modules in the folder `hearth` beside it. */
bool module_folder(char *folder, size_t capacity, error *err);

/* Loads a library for the rest of the process, and returns the address of one of its symbols. */
const void *module_load(const char *path, const char *symbol, error *err);
