/* How each family of models marks up its tool calls and its reasoning. The reader, the grammar and the writer of
 * earlier calls all work from these tables, so a new format is a new row. Texts are patterns; see pattern.h. */
#pragma once

#include "reply/pattern.h"

#define GEMMA_QUOTE "<|\"|>"

typedef enum argument_notation {
    NOTATION_JSON,   /* {"key": "text"} */
    NOTATION_PYTHON, /* (key='text') */
    NOTATION_GEMMA,  /* {key:<|"|>text<|"|>} */
    NOTATION_TAGS,   /* each value between tags, and often only the tool's schema tells a string from a number */
} argument_notation;

/* A reply's calls are: open, head, arguments, tail, { between, head, arguments, tail }, close. */
typedef struct call_format {
    const char *open, *head, *tail, *between, *close;
    const char *triggers[3]; /* from which on the text must be calls */
    argument_notation notation;
    /* With NOTATION_TAGS, arguments are: { key, value_start, the value, value_end }, last_tag. */
    const char *key, *last_tag;
    const char *value_start, *value_end; /* exact texts */
    const char *string_start;            /* NULL, or in place of value_start before a string */
    const char *sign;                    /* in the text of a template that asks for such calls but does not show them */
    bool is_single;                      /* a reply has one call at most */
    bool tools_in_system;                /* the template reads the tools from the system message, as JSON text */
} call_format;

typedef struct reasoning_format {
    const char *start, *end; /* exact texts */
    const char *resume;      /* after `end`, before text or a call */
    const char *text_start;
    const char *filler; /* markup between the parts of a reply, or NULL */
    /* Where a template fails to open the reply, its prompt ends with the one and needs the other. Or NULL. */
    const char *turn_end, *turn_start;
} reasoning_format;

/* In the order in which they are tried; NULL past the last. The first reasoning format is the default. */
const call_format *call_format_at(size_t index);
const reasoning_format *reasoning_format_at(size_t index);

/* For templates that know none. */
extern const call_format taught_call_format;
