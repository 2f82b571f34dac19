/* Filters, tests, methods and global functions: one table row each, all called alike. */
#pragma once

#include "text/jinja/operators.h"

enum { BUILTIN_PARAMETERS = 4 };

typedef struct call_arguments {
    const value *items;
    size_t count;
    dict *named; /* or NULL */
} call_arguments;

typedef struct invocation {
    jinja_run *run;
    value self;                    /* what stands left of the `|`, `is` or dot */
    value arg[BUILTIN_PARAMETERS]; /* by parameter; VALUE_ABSENT if not given */
    const call_arguments *all;
    int variant;
} invocation;

typedef struct builtin {
    const char *name; /* NULL ends a table */
    value (*run)(const invocation *c);
    int variant;  /* tells apart the rows that share `run` */
    int required; /* how many parameters have no default; or ANY_ARGUMENTS, for a function that reads `all` */
    const char *parameters[BUILTIN_PARAMETERS];
} builtin;

enum { ANY_ARGUMENTS = -1 };

/* Each gives NULL for an unknown name. */
const builtin *builtin_filter(span name);
const builtin *builtin_test(span name);
const builtin *builtin_function(span name);
const builtin *builtin_method(value self, span name);

value builtin_call(jinja_run *r, const builtin *f, value self, const call_arguments *a);

extern const builtin jinja_filters[], jinja_list_filters[], jinja_tests[], jinja_functions[];
extern const builtin jinja_string_methods[], jinja_list_methods[], jinja_dict_methods[], jinja_loop_methods[];

/* ---- Shared between the tables ---- */

/* A stable sort of `items` by the `keys` beside them. */
value list_sorted(jinja_run *r, const list *items, const list *keys, bool reverse);

/* A word starts after anything but a letter for str.title, and after a space or a bracket for the filter. */
typedef enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE_METHOD, CASE_TITLE_FILTER } letter_case;
value value_change_case(jinja_run *r, span text, letter_case to);

/* These take any value as `self`, by its text. */
value builtin_change_case(const invocation *c); /* variant: a letter_case */
value builtin_has_case(const invocation *c);    /* variant: CASE_LOWER or CASE_UPPER */
value builtin_strip(const invocation *c);       /* variant: strip_ends; characters */
value builtin_replace(const invocation *c);     /* old, new, count */

value value_split_lines(jinja_run *r, span text, bool keep_ends);
