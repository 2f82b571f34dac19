/* What may follow `is`. */
#include "text/jinja/builtins.h"

#define KIND(name) (1 << VALUE_##name)
#define HAS_ITEMS (KIND(STRING) | KIND(LIST) | KIND(DICT) | KIND(UNDEFINED))

static value is_of_kind(const invocation *c)
{
    return BOOLEAN(c->variant >> c->self.kind & 1);
}

static value is_boolean(const invocation *c)
{
    return BOOLEAN(c->self.kind == VALUE_BOOL && c->self.integer == c->variant);
}

static value leaves_remainder(const invocation *c)
{
    value divisor = c->arg[0].kind != VALUE_ABSENT ? c->arg[0] : INTEGER(2);
    return BOOLEAN(value_equal(c->run, value_operate(c->run, OP_REMAINDER, c->self, divisor), INTEGER(c->variant)));
}

static value compares(const invocation *c)
{
    return value_operate(c->run, (jinja_operator)c->variant, c->self, c->arg[0]);
}

static value is_same(const invocation *c)
{
    value a = c->self, b = c->arg[0];
    if (a.kind != b.kind)
        return BOOLEAN(false);
    if (a.kind == VALUE_LIST)
        return BOOLEAN(a.list == b.list);
    return BOOLEAN(a.kind == VALUE_DICT ? a.dict == b.dict : value_equal(c->run, a, b));
}

const builtin jinja_tests[] = {
    {"defined", is_of_kind, ~KIND(UNDEFINED) & 0xffff},
    {"undefined", is_of_kind, KIND(UNDEFINED)},
    {"none", is_of_kind, KIND(NONE)},
    {"boolean", is_of_kind, KIND(BOOL)},
    {"integer", is_of_kind, KIND(INTEGER)},
    {"float", is_of_kind, KIND(REAL)},
    {"number", is_of_kind, KIND(BOOL) | KIND(INTEGER) | KIND(REAL)},
    {"string", is_of_kind, KIND(STRING)},
    {"mapping", is_of_kind, KIND(DICT)},
    {"sequence", is_of_kind, HAS_ITEMS},
    {"iterable", is_of_kind, HAS_ITEMS},
    {"callable", is_of_kind, KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP) | KIND(UNDEFINED)},
    {"true", is_boolean, 1},
    {"false", is_boolean, 0},
    {"odd", leaves_remainder, 1},
    {"even", leaves_remainder, 0},
    {"divisibleby", leaves_remainder, 0, 1, {"num"}},
    {"lower", builtin_has_case, CASE_LOWER},
    {"upper", builtin_has_case, CASE_UPPER},
    {"sameas", is_same, 0, 1, {"other"}},
    {"in", compares, OP_IN, 1, {"seq"}},
    {"==", compares, OP_EQUAL, 1, {"other"}},
    {"eq", compares, OP_EQUAL, 1, {"other"}},
    {"equalto", compares, OP_EQUAL, 1, {"other"}},
    {"!=", compares, OP_UNEQUAL, 1, {"other"}},
    {"ne", compares, OP_UNEQUAL, 1, {"other"}},
    {"<", compares, OP_LESS, 1, {"other"}},
    {"lt", compares, OP_LESS, 1, {"other"}},
    {"lessthan", compares, OP_LESS, 1, {"other"}},
    {"<=", compares, OP_LESS_OR_EQUAL, 1, {"other"}},
    {"le", compares, OP_LESS_OR_EQUAL, 1, {"other"}},
    {">", compares, OP_GREATER, 1, {"other"}},
    {"gt", compares, OP_GREATER, 1, {"other"}},
    {"greaterthan", compares, OP_GREATER, 1, {"other"}},
    {">=", compares, OP_GREATER_OR_EQUAL, 1, {"other"}},
    {"ge", compares, OP_GREATER_OR_EQUAL, 1, {"other"}},
    {0},
};
