/* The routes of docs/api.md: those that generate, embed and tokenize. This is all that the rest of the server needs. */
#pragma once

#include "server/exchange.h"

extern const route api_routes[]; /* ends with a NULL path */

/* What the routes keep from one request to the next. */
api_state *api_open(error *err);
void api_close(api_state *state);

/* Appends the error in the exchange's shape, and returns its HTTP status. */
int api_write_error(const exchange *x, const error *err, bytes *out);

/* As llama-server's `generation_settings`; NULL if memory is short. */
json_t *api_describe_defaults(const service *s);
