/* The least kind source of experts that the rules allow. It moves some before every run, has room for just one layer
 * on the host, and spoils whatever a program has no right to read. */
#pragma once

#include "backend/selftest/trial.h"

typedef struct juggler juggler;

/* Lives in `memory`, and sets the limits' fields for tiers. NULL if memory is short. */
juggler *juggler_make(const trial *t, const plan *p, arena *memory, program_limits *limits);

/* Whether every wait fails from now on. */
void juggler_break(juggler *j, bool broken);

/* False, with the reason, if the program has broken a rule. */
bool juggler_is_content(const juggler *j, error *err);
