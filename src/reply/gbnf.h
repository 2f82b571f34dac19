/* What the two halves of a reply's grammar share: reply_grammar.c writes the frame, and gbnf_arguments.c the rest. */
#pragma once

#include "grammar/schema.h"
#include "reply/formats.h"

typedef struct gbnf {
    schema_builder *schemas;
    const call_format *format;
    bool has_exact_space; /* a pattern's white space is taken literally */
    bytes rules;
} gbnf;

/* Append to the rule that is being written. A NULL `word` stands for any key. */
void gbnf_text(gbnf *g, const char *text);
void gbnf_pattern(gbnf *g, const char *pattern, const char *word);

/* Defines the rule `arguments-NUMBER`. */
void gbnf_arguments(gbnf *g, size_t number, const char *tool, const json_t *schema);

/* Defines the rules that those of all tools refer to. */
void gbnf_shared_values(gbnf *g);
