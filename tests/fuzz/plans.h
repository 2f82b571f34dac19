/* What the engine does with a file between opening it and choosing a device. */
#pragma once

#include "fuzz/fuzz.h"

/* Reads both ends of each key and mapped tensor. */
void plans_touch(source *file);

/* Builds the plan of a model or a policy, first from shapes alone, and those that an image encoder, an adapter and an
 * MTP block add. The first two may be NULL. Fails if any of them is refused. */
bool plans_build(source *file, source *encoder, const char *adapter_path, error *err);
