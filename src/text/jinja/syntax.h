/* A parsed template. Nothing changes it after jinja_parse, so threads share it. */
#pragma once

#include "text/jinja/operators.h"

/* Each kind names the fields that it uses. `items`, `body` and `otherwise` are chains, linked by `next`. */
typedef enum node_kind {
    NODE_CONSTANT,  /* constant */
    NODE_NAME,      /* name, symbol */
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_DICT,      /* items: keys and values in turn */
    NODE_ATTRIBUTE, /* left.name */
    NODE_SUBSCRIPT, /* left[right] */
    NODE_SLICE,     /* left[items]: start, stop and step */
    NODE_CALL,      /* left(items) */
    NODE_FILTER,    /* left|name(items), with `builtin` NULL if the name is unknown */
    NODE_TEST,      /* left is name(items), the same */
    NODE_KEYWORD,   /* an argument or a parameter: name=left, symbol */
    NODE_SPREAD,    /* an argument: *left, or with `flag` **left */
    NODE_NOT,       /* left */
    NODE_SIGN,      /* op left */
    NODE_BINARY,    /* left op right */
    NODE_COMPARE,   /* left, then items that each have op and right */
    NODE_CHOICE,    /* left if condition else right; right may be NULL */
    NODE_CAPTURE,   /* the text that body writes */

    NODE_PRINT, /* left */
    NODE_IF,    /* items, each with a condition (NULL for `else`) and a body */
    NODE_FOR,   /* for left in right if condition: body, otherwise; `flag` if recursive */
    NODE_SET,   /* left = right */
    NODE_WITH,  /* items, each a NODE_SET; body */
    NODE_MACRO, /* name, symbol, items (parameters), body; `flag` if it names varargs or kwargs */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

/* Names are numbered, and these come first. */
enum { SYMBOL_LOOP, SYMBOL_CALLER, SYMBOL_VARARGS, SYMBOL_KWARGS };

typedef struct node {
    node_kind kind;
    jinja_operator op;
    int line;
    bool flag;
    size_t symbol;
    span name;
    value constant;
    const struct builtin *builtin;
    struct node *left, *right, *condition, *items, *body, *otherwise, *next;
} node;

typedef struct syntax_tree {
    const node *body;
    const dict *symbols; /* each name is the key of the entry whose index is its number */
} syntax_tree;

syntax_tree jinja_parse(jinja_run *r, span text);
