/* Refusals, in each API's words. */
#pragma once

#include "server/api/api.h"

/* Fails as a prompt of `tokens` does, in the words by which coding agents know to shorten their history. */
bool refuse_length(exchange *x, size_t tokens, bool is_whole_count, error *err);

/* Fails if the client has left or the server is stopping. */
bool check_still_wanted(exchange *x, error *err);

/* The HTTP status that suits its kind. */
int status_of_error(const error *err);

/* Appends `"error":{...}`, and returns the HTTP status. */
int write_error_field(const exchange *x, const error *err, bytes *out);
