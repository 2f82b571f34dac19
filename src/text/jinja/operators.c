#include "text/jinja/operators.h"

#include "text/jinja/print.h"
#include "text/jinja/utf8.h"

#include <math.h>

const char *jinja_operator_text(jinja_operator op)
{
    static const char *const texts[] = {
        "+", "-", "*", "/", "//", "%", "**", "~", "==", "!=", "<", "<=", ">", ">=", "in", "not in", "and", "or"};
    _Static_assert(COUNT_OF(texts) == OP_OR + 1, "one text for each operator");
    return texts[op];
}

static _Noreturn void fail_overflow(jinja_run *r)
{
    jinja_fail(r, "the result does not fit in an integer of 64 bits");
}

int64_t value_whole(jinja_run *r, value v)
{
    if (value_is_integer(v))
        return v.integer;
    if (!(fabs(value_real(r, v)) < 0x1p63))
        fail_overflow(r);
    return (int64_t)v.real;
}

/* False on overflow. */
static bool integer_power(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return false;
    return true;
}

/* False on overflow. Division rounds down, and a remainder has the sign of `b`. */
static bool integer_result(jinja_operator op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case OP_ADD:
        return !__builtin_add_overflow(a, b, result);
    case OP_SUBTRACT:
        return !__builtin_sub_overflow(a, b, result);
    case OP_MULTIPLY:
        return !__builtin_mul_overflow(a, b, result);
    case OP_POWER:
        return integer_power(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return false;
        bool rounded_up = a % b && (a < 0) != (b < 0);
        *result = op == OP_FLOOR_DIVIDE ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
        return true;
    }
}

static double real_result(jinja_operator op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        rest = rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
        return op == OP_REMAINDER ? rest : round((a - rest) / b);
    }
    }
}

static value arithmetic(jinja_run *r, jinja_operator op, value a, value b)
{
    if ((op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_REMAINDER) && !value_truth(b))
        jinja_fail(r, "`%s` divides by zero", jinja_operator_text(op));
    if (a.kind == VALUE_REAL || b.kind == VALUE_REAL || op == OP_DIVIDE || (op == OP_POWER && b.integer < 0))
        return REAL(real_result(op, value_real(r, a), value_real(r, b)));
    int64_t result;
    if (!integer_result(op, a.integer, b.integer, &result))
        fail_overflow(r);
    return INTEGER(result);
}

value value_negate(jinja_run *r, value v)
{
    return v.kind == VALUE_REAL ? REAL(-v.real) : arithmetic(r, OP_SUBTRACT, INTEGER(0), INTEGER(value_whole(r, v)));
}

static bool is_stored_list(value v)
{
    return v.kind == VALUE_LIST && v.list->form != LIST_RANGE;
}

static value add_strings(jinja_run *r, value a, value b)
{
    if (a.safe || b.safe)
        return value_join_strings(r, value_escape(r, a), value_escape(r, b).string);
    return value_join_strings(r, a, b.string);
}

static value add_lists(jinja_run *r, const list *a, const list *b)
{
    value sum = value_new_list(r, a->form, 0);
    *sum.list = *a;
    list_extend(r, sum.list, b);
    return sum;
}

static value repeat(jinja_run *r, value v, int64_t times)
{
    if (v.kind == VALUE_STRING) {
        size_t mark = r->text.length;
        jinja_write_repeated(r, v.string, times);
        return STRING(jinja_take(r, mark));
    }
    value repeated = value_new_list(r, v.list->form, 0);
    for (int64_t i = 0; v.list->count && i < times; i++)
        list_extend(r, repeated.list, v.list);
    return repeated;
}

static bool contains(jinja_run *r, value whole, value part)
{
    if (whole.kind == VALUE_STRING)
        return jinja_find(r, whole.string, value_string(r, part), 0) != UTF8_ABSENT;
    if (whole.kind == VALUE_DICT)
        return dict_find(r, whole.dict, part) != NULL;
    const list *items = value_items(r, whole);
    for (size_t i = 0; i < items->count; i++)
        if (value_equal(r, list_item(items, i), part))
            return true;
    return false;
}

static bool compare(jinja_run *r, jinja_operator op, value a, value b)
{
    if (op == OP_EQUAL || op == OP_UNEQUAL)
        return value_equal(r, a, b) == (op == OP_EQUAL);
    if (op == OP_IN || op == OP_NOT_IN)
        return contains(r, b, a) == (op == OP_IN);
    int order = value_order(r, a, b);
    if (!order)
        return op == OP_LESS_OR_EQUAL || op == OP_GREATER_OR_EQUAL;
    return (order < 0) == (op == OP_LESS || op == OP_LESS_OR_EQUAL);
}

value value_operate(jinja_run *r, jinja_operator op, value a, value b)
{
    if (op >= OP_EQUAL)
        return BOOLEAN(compare(r, op, a, b));
    if (op == OP_CONCATENATE) {
        value joined = value_join_strings(r, value_to_string(r, a), value_to_string(r, b).string);
        joined.safe = false;
        return joined;
    }
    if (value_is_number(a) && value_is_number(b))
        return arithmetic(r, op, a, b);
    if (op == OP_ADD && a.kind == VALUE_STRING && b.kind == VALUE_STRING)
        return add_strings(r, a, b);
    if (op == OP_ADD && is_stored_list(a) && is_stored_list(b))
        return add_lists(r, a.list, b.list);
    if (op == OP_MULTIPLY && (a.kind == VALUE_STRING || is_stored_list(a)) && value_is_integer(b))
        return repeat(r, a, b.integer);
    if (op == OP_MULTIPLY && (b.kind == VALUE_STRING || is_stored_list(b)) && value_is_integer(a))
        return repeat(r, b, a.integer);
    if (op == OP_REMAINDER && a.kind == VALUE_STRING)
        return value_format_percent(r, a.string, b);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_reject(r, a.kind == VALUE_UNDEFINED ? a : b, "a value");
    jinja_fail(r, "`%s` cannot take %s and %s", jinja_operator_text(op), value_type_name(a), value_type_name(b));
}
