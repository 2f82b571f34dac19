/* The samplers' fields, under llama-server's names. */
#pragma once

#include "server/exchange.h"

/* Changes what the request gives. What `s` then points to lives as long as the exchange. */
bool sampling_read(exchange *x, const json_t *request, hearth_sampling *s, error *err);

/* A new object and a new array; NULL if memory is short. */
json_t *sampling_describe(const hearth_sampling *s);
json_t *texts_describe(server_texts texts);
