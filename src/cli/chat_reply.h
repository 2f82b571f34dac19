/* One reply of `hearth chat`, printed as it comes until it ends or Ctrl-C stops it.
 * Reasoning is dim on a terminal, and otherwise goes to standard error. */
#pragma once

#include "base/bytes.h"

typedef struct chat_reply {
    hearth_model *model;
    hearth_reader *reader; /* NULL if all of it is text */
    bool shows_rates;
    bytes text, reasoning; /* the caller frees them, also after a failure */
} chat_reply;

bool chat_reply_run(chat_reply *r, const hearth_generate_options *options, error *err);
