/* Walking the tree: scopes, statements, expressions and loops. */
#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

typedef struct loop_state {
    const node *statement;
    list source;     /* a copy, so that a body which appends to its list still ends */
    size_t examined; /* how much of `source` the loop's condition has seen, */
    list *passed;    /* and what it let through; `&source` if there is no condition */
    size_t index;
    int depth;
} loop_state;

/* The names of a macro call, a block or one pass of a loop. Ended scopes are used again, so loops take no memory. */
typedef struct scope {
    struct evaluator *evaluator;
    struct scope *parent; /* NULL for the outermost, whose names are in the evaluator's `globals` */
    struct binding *bindings;
    uint32_t serial;
    bool was_read;
    loop_state loop; /* if it encloses the passes of a loop */
} scope;

/* The latest loop that did nothing but set a flag if some item passed a test. */
typedef struct finished_search {
    const node *statement;
    const value *first, *end, *last_hit; /* among its items; the hit may be NULL */
    uint64_t edits;
} finished_search;

typedef struct evaluator {
    jinja_run *run;
    value *globals; /* by symbol */
    scope *spare_scopes;
    struct binding *spare_bindings;
    int calls;
    finished_search search;
} evaluator;

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } flow;

/* Writes the template's text to the run. */
void jinja_evaluate(jinja_run *r, const syntax_tree *tree, const json_t *variables);

scope *scope_open(scope *parent);
void scope_close(scope *s);
void scope_set(scope *s, size_t symbol, value v);
value scope_get(scope *s, const node *name);

/* To a name, a tuple of targets or the attribute of a namespace. */
void scope_assign(scope *s, const node *target, value v);

/* The scope of a loop or a macro; fails if it has ended. */
scope *scope_of(jinja_run *r, value v);

value scope_evaluate(scope *s, const node *expression);
flow scope_execute(scope *s, const node *statements);

flow loop_execute(scope *s, const node *statement, value items, int depth);
value loop_attribute(jinja_run *r, value loop, span name);
