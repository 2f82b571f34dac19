/* Each adds an encoder's steps to the plan, fills in the tower, and gives the embeddings. */
#pragma once

#include "model/patch_layers.h"
#include "model/tower.h"

enum { MAX_GROUP = 16 };

value gemma3_tower_build(loader *l, const tower_options *options, tower *t);
value gemma4_tower_build(loader *l, const tower_options *options, tower *t);
value gemma4_unified_tower_build(loader *l, const tower_options *options, tower *t);
value qwen35_tower_build(loader *l, const tower_options *options, tower *t);

/* The sizes that all files state. */
patch_stack tower_read_stack(loader *l, tower *t);

/* Adds `share` times a line of the tower's `places` to `sum`. `room` holds a line. */
void tower_add_place(const tower *t, int line, float share, float *sum, float *room);
