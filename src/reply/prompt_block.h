/* A hearth_prompt in one allocation, with its rules and with what a reader of its reply needs. */
#pragma once

#include "reply/reader.h"

/* Zeroed, it is an empty prompt with no rules, whose reply is all text. */
typedef struct prompt_draft {
    bytes text;
    bytes tokens, spelt_tokens; /* int32_t */
    bytes triggers;             /* each with a NUL after it */
    char *grammar;
    reply_setup setup;
    bytes tools; /* for reply_reader_open */
} prompt_draft;

/* Frees the draft. If it is `ok`, returns its block, for the caller to free. */
hearth_prompt *prompt_block_finish(prompt_draft *draft, bool ok, error *err);

reply_reader *prompt_block_reader(const hearth_prompt *prompt, error *err);
