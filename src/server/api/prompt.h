/* From a request's fields to tokens, and back to text. */
#pragma once

#include "server/exchange.h"

/* A zeroed one is empty. */
typedef struct prompt {
    bytes tokens; /* of int32_t */
    bytes text;   /* only from prompt_from_messages */
} prompt;

static inline const int32_t *prompt_tokens(const prompt *p)
{
    return (const int32_t *)p->tokens.data;
}

static inline size_t prompt_count(const prompt *p)
{
    return p->tokens.length / sizeof(int32_t);
}

void prompt_free(prompt *p);

/* The field is a string, or an array of strings and token ids. HEARTH_ADD_SPECIAL acts only on a string at the start.
 */
bool prompt_from_field(const exchange *x, const char *name, unsigned flags, prompt *out, error *err);

/* Renders `messages` with `tools` and the template's variables. A last message from the assistant is left open. */
bool prompt_from_messages(const exchange *x, prompt *out, error *err);

/* Refuses a huge request whose field, a prompt or an array of messages, holds twice the context or more. This takes
 * time in proportion to the context, where tokenizing all of it could take many seconds. */
bool prompt_check_size(exchange *x, const char *name, error *err);

/* Appends the tokens' bytes. */
void prompt_spell(const hearth_model *model, const prompt *p, bytes *out);
