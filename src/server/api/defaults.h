/* How replies are made when a request does not say otherwise. */
#pragma once

#include "base/error.h"

typedef struct server_texts {
    const char *const *items;
    int count;
} server_texts;

typedef struct reply_defaults {
    hearth_sampling sampling;
    int max_tokens; /* negative for no limit */
    server_texts stops;
    bool special, no_cache;
    bool no_prefill;                /* a last message from the assistant is a finished turn, not the reply's start */
    const char *template_variables; /* JSON: an object */
    int ping_seconds;               /* of silence in a stream before a comment line; 0 or less for none */
} reply_defaults;

/* Fails, naming the flag, if they do not suit the model. */
bool reply_defaults_check(const reply_defaults *d, hearth_model *model, error *err);

/* All but the prompt. Borrows from `d`. */
hearth_generate_options reply_defaults_options(const reply_defaults *d);
