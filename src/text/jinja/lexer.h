/* A template's text as tokens, with comments dropped and white space controlled. */
#pragma once

#include "text/jinja/value.h"

typedef enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_OPEN_PRINT, /* {{ */
    LEXEME_OPEN_TAG,   /* {% */
    LEXEME_CLOSE,      /* the }} or %} of either */
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_CONSTANT,
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    int line;
    span text;
    value constant;
    const struct lexeme *next; /* LEXEME_END follows itself */
} lexeme;

/* The first token. All are in the run's memory, and none points into `text`. */
const lexeme *jinja_lex(jinja_run *r, span text);
