/* A file that carries the long rates of a forecast to the next process. Its loss only costs time.
 *
 *   "HEARTHXP", u32 version, u32 experts, u64 hash of the layers' shapes, f32 evidence, u32 zero
 *   an f32 rate for each expert, and the u64 XXH3 hash of all before it; all little-endian */
#pragma once

#include "experts/forecast.h"

typedef struct profile profile;

/* Puts the file's rates into the forecast. A file that is there and does not fit gets a notice, and is replaced later.
 * Borrows the forecast. */
profile *profile_open(const char *path, const expert_layout *layout, forecast *f, error *err);

/* After each run. Now and then, it has another thread write the file. */
void profile_tick(profile *p);

/* Writes the file if anything was learnt. Accepts NULL. */
void profile_close(profile *p);
