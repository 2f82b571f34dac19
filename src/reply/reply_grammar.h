/* Writes the GBNF that keeps a reply to its format, to the tools' schemas and to a schema for its text. */
#pragma once

#include "reply/style.h"

typedef struct reply_demands {
    const json_t *tools;  /* an object: the schema of the arguments of each tool that may be called */
    const json_t *schema; /* for the text, or NULL */
    bool needs_call, single_call;
} reply_demands;

/* Whether the grammar covers only the calls, from a trigger on, and not the whole reply. */
static inline bool reply_grammar_is_lazy(const reply_demands *demands)
{
    return !demands->schema && !demands->needs_call;
}

/* There must be tools or a schema. The caller frees the result. */
char *reply_grammar_write(const reply_style *style, const reply_setup *setup, const reply_demands *demands, error *err);
