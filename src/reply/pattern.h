/* The patterns that describe a reply's markup, and how they are matched against text that is still arriving.
 * A pattern is literal text and the marks below. White space in it stands for any white space, or none. */
#pragma once

#include "base/bytes.h"
#include "format/source.h"

#include <jansson.h>

#define TOOL_NAME "\1"
#define CALL_ID "\2"
#define KEY_NAME "\3"
#define ONE_SPACE "\7"  /* that a grammar does not let the model leave out */
#define ANY_SPACE "\10" /* where a template writes none */
#define EITHER(usual, other) "\4" usual "\5" other "\6"
#define USUALLY(text) EITHER(text, "")
#define RARELY(text) EITHER("", text) /* not at the end of a pattern */

enum { MARK_NAME = 1, MARK_ID, MARK_KEY, MARK_EITHER, MARK_OR, MARK_END, MARK_BLANK, MARK_SPACE };

/* No match looks further ahead than a few of these, so trying it again as text arrives takes linear time. */
enum { SPACE_BYTES_LIMIT = 64, WORD_BYTES_LIMIT = 512 };

typedef enum match {
    MATCH_NO,
    MATCH_YES,
    MATCH_UNFINISHED, /* the text ran out first */
} match;

typedef struct cursor {
    const char *at, *end;
    bool is_last;           /* no text will follow `end` */
    const json_t *tools;    /* an object, whose keys are what TOOL_NAME matches */
    const char *only_key;   /* what KEY_NAME matches; default: any word */
    key_text name, id, key; /* what the marks last matched */
} cursor;

/* These move the cursor only if they match. */
match cursor_take(cursor *c, const char *text);
match cursor_match(cursor *c, const char *pattern);

/* Moves to the first `text`, or else as far as is sure to come before one. */
match cursor_find(cursor *c, const char *text);

static inline bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Whether a tool's name would go on with this byte. */
bool is_name_byte(char byte);

/* Of a text's first or last bytes, how many are white space, up to `most`. */
size_t space_after(const char *at, const char *end, size_t most);
size_t space_before(const char *start, const char *at, size_t most);

/* Appends the usual form of a pattern, with `word` for a name or a key. */
void pattern_write(bytes *out, const char *pattern, const char *word);
