/* The flags that say how replies are made, for `serve` and `chat`. docs/api.md describes each. */
#pragma once

#include "cli/text_list.h"
#include "server/api/defaults.h"

typedef struct reply_settings {
    reply_defaults defaults; /* whole only after reply_flags_complete, which reads the fields below */
    text_list biases, stops, breakers;
    const char *sampler_letters, *grammar_file, *schema_file, *reasoning, *effort;
    bool drops_reasoning;
} reply_settings;

extern const struct flag_group reply_flag_group;

void reply_flags_set_defaults(reply_settings *r);

/* Call once, after the flags are parsed. */
bool reply_flags_complete(reply_settings *r, arena *memory, error *err);
