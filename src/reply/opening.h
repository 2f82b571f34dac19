/* The end of a prompt, where the reply begins: what the template left open there, and the client's prefill. */
#pragma once

#include "reply/style.h"

/* Appends `prefill`, an assistant's message or NULL, to a prompt that opens a reply.
 * Sets the `place`, `lead_bytes` and `repeats_start` of `setup`. */
void opening_write(bytes *prompt, const reply_style *style, const json_t *prefill, reply_setup *setup);
