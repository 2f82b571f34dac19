/* Refusals, in each API's words. */
#pragma once

#include "server/api/api.h"

/* Fails as a prompt of `tokens` does, in the words by which coding agents know to shorten their history. */
bool refuse_length(exchange *x, size_t tokens, bool is_whole_count, error *err);
