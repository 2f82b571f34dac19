/* The flags of llama.cpp's programs that Hearth does not have. One that cannot change the output gets a notice. One
 * that can is an error, unless its value asks for what Hearth does anyway. */
#pragma once

#include "base/error.h"
#include "cli/words.h"

typedef struct foreign_flag {
    const struct foreign_family *family;
    bool takes_value; /* if not, it may still be followed by on, off, auto, 0 or 1 */
} foreign_flag;

bool foreign_flag_find(const char *name, foreign_flag *out);

/* Logs the notice, or fails. `value` is NULL for a bare switch. */
bool foreign_flag_judge(foreign_flag f, const char *name, const char *value, error *err);

/* Judges those that are set as LLAMA_ARG_* variables. */
bool foreign_flags_judge_variables(error *err);

void foreign_flags_suggest(suggestion *s);
