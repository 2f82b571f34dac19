/* A grammar as a graph over bytes, in which rules call each other. Private to this folder. */
#pragma once

#include "grammar/lexicon.h"
#include "grammar/ranges.h"

enum { NODE_LIMIT = 1 << 22, COUNT_LIMIT = 1000000000, ACCEPT_NODE = 0 };

#define UNBOUNDED UINT32_MAX

typedef enum node_kind {
    NODE_ACCEPT, /* the root has returned */
    NODE_BYTE,   /* takes a byte from `low` to `high` */
    NODE_TOKEN,  /* takes a token of the `high` ranges from `low` on in `token_ranges` */
    NODE_EMPTY,  /* program_finish leads every `next` past these */
    NODE_FORK,   /* goes on to `target` as well */
    NODE_CALL,   /* of the rule `target` */
    NODE_LOOP,   /* calls the rule `target` from `low` to `high` times. Always the start of a rule of its own */
    NODE_RETURN, /* from the rule `target` */
} node_kind;

typedef struct node {
    node_kind kind;
    uint32_t next, target, low, high;
} node;

typedef struct rule {
    uint32_t start; /* 0 until it is defined */
    uint32_t rank;  /* above that of each rule that it may call before taking anything */
    bool may_be_empty;
    const char *name; /* in the grammar's text, for messages while that is read */
} rule;

typedef struct program {
    LIST(node) nodes;
    LIST(rule) rules;
    uint32_t root;
    ranges token_ranges, named_tokens;
    bool failed; /* memory is short, or there are too many nodes; what is added then is dropped */
} program;

/* Reads GBNF into a zeroed program. Call program_free whatever the result. */
bool gbnf_read(program *p, const char *text, const lexicon *words, error *err);
void program_free(program *p);

/* ---- Building. A piece is a part of the graph whose last node has no `next` yet. ---- */

typedef struct piece {
    uint32_t first, last;
} piece;

bool program_start(program *p);
piece program_node(program *p, node n);
piece program_characters(program *p, const ranges *set); /* sorted, not empty, and without surrogates */
piece program_sequence(program *p, piece a, piece b);
piece program_choice(program *p, piece a, piece b);
piece program_repeat(program *p, piece body, uint32_t least, uint32_t most, const char *name);

uint32_t program_rule(program *p, const char *name);
void program_define(program *p, uint32_t id, piece body);

/* Once every rule is defined. Returns a rule that calls itself before taking anything, or NULL. */
const rule *program_finish(program *p);
