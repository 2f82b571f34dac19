/* The end of a prompt, where the reply begins: what the template left open there, and the client's prefill. */
#pragma once

#include "reply/chat_request.h"

/* Appends the request's prefill, if any, to its prompt.
 * Sets the `place`, `lead_bytes` and `repeats_start` of `setup`. */
void opening_write(bytes *prompt, const reply_style *style, const chat_request *request, reply_setup *setup);
