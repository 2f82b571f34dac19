/* Operators, attributes, subscripts and slices, with Python's meaning. */
#pragma once

#include "text/jinja/value.h"

typedef enum jinja_operator {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_REMAINDER,
    OP_POWER,
    OP_CONCATENATE,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_LESS_OR_EQUAL,
    OP_GREATER,
    OP_GREATER_OR_EQUAL,
    OP_IN,
    OP_NOT_IN,
    OP_AND, /* these two are the evaluator's, since they may skip an operand */
    OP_OR,
} jinja_operator;

const char *jinja_operator_text(jinja_operator op);
value value_operate(jinja_run *r, jinja_operator op, value a, value b);
value value_negate(jinja_run *r, value v);

/* A number without its fraction. */
int64_t value_whole(jinja_run *r, value v);

/* `v.name` tries methods before keys, `v[key]` keys before methods. What is not there is undefined. */
value value_attribute(jinja_run *r, value v, span name);
value value_subscript(jinja_run *r, value v, value key);

/* Bounds may be absent or none. With a step of one the result shares the memory of `v`. */
value value_slice(jinja_run *r, value v, value start, value stop, value step);

/* How many of `start`, `start + step` and so on come before `stop`. */
size_t jinja_range_count(int64_t start, int64_t stop, int64_t step);
