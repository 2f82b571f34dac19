/* The runs that try a step which remembers earlier rows in a ring or a state. */
#pragma once

#include "backend/selftest/trial.h"

typedef enum script { HISTORY, LENGTHS, PROMPT, DRAFTS, CROWD, STALE, HANDED, EXACT } script;

void add_script(trial *t, script kind);

/* What the name of a case begins with, and ends with. */
const char *script_prefix(script kind);
const char *script_name(script kind);
