/* The fields that every generating route takes, over the server's defaults. */
#pragma once

#include "server/exchange.h"

/* What it points to lives as long as the exchange. */
typedef struct generation {
    hearth_sampling sampling;
    int max_tokens; /* negative for no limit */
    server_texts stops;
    bool cache_prompt, stream, timings_per_token;
    int ping_seconds;
} generation;

bool generation_read(exchange *x, generation *out, error *err);

/* The server's defaults alone. */
generation generation_defaults(const service *s);

/* As llama-server's `generation_settings`; NULL if memory is short. */
json_t *generation_describe(const generation *g);
