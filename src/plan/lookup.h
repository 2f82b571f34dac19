/* Reads the table of a lookup step, for the backends that run on the host. */
#pragma once

#include "plan/step.h"

/* Where the line of lookup `j` is, given the hash of its n-gram. Touches nothing of the table. */
const void *lookup_find(const lookup_step *l, int j, uint64_t hash);

/* The values of that line, with the table's scale and the lookup's bias. */
void lookup_decode(const lookup_step *l, int j, const void *line, float *out);
