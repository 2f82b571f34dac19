/* Numbers within bounds, written without an exponent and compared digit by digit. */
#include "grammar/schema/kinds.h"

#include <math.h>
#include <stdio.h>

enum { WHOLE_DIGITS = 19, FRACTION_DIGITS = 17, DIGITS = WHOLE_DIGITS + FRACTION_DIGITS };

#define TOO_LARGE 1e19L

/* A number times a power of ten. */
typedef __int128 fixed;

/* A lower bound. An upper one is the lower bound of the negated value. */
typedef struct bound {
    long double value; /* holds any 64-bit integer */
    bool is_exclusive;
} bound;

static long double exactly(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

static void tighten(bound *b, const json_t *number, int sign, bool is_exclusive)
{
    long double value = sign * exactly(number);
    if (json_is_number(number) && (value > b->value || (value == b->value && is_exclusive)))
        *b = (bound){value, is_exclusive};
}

static bound find_bound(const clause *c, int sign)
{
    bound b = {-INFINITY};
    for (int i = 0; i < c->count; i++) {
        const json_t *exclusive = json_object_get(c->parts[i], sign > 0 ? "exclusiveMinimum" : "exclusiveMaximum");
        tighten(&b, json_object_get(c->parts[i], sign > 0 ? "minimum" : "maximum"), sign, json_is_true(exclusive));
        tighten(&b, exclusive, sign, true);
    }
    return b;
}

bool number_fits(const clause *c, const json_t *value)
{
    for (int sign = -1; sign <= 1; sign += 2) {
        bound b = find_bound(c, sign);
        if (sign * exactly(value) < b.value || (sign * exactly(value) == b.value && b.is_exclusive))
            return false;
    }
    return true;
}

static fixed power_of_ten(int exponent)
{
    return exponent ? 10 * power_of_ten(exponent - 1) : 1;
}

/* The shortest decimal that reads back as `value`; or, if that needs too many digits, one a little above it. */
static fixed to_decimal(double value)
{
    char text[64];
    int places = 0;
    do
        snprintf(text, sizeof text, "%.*f", places, value);
    while (strtod(text, NULL) != value && ++places <= FRACTION_DIGITS);
    fixed digits = 0;
    for (const char *c = text; *c; c++)
        digits = *c >= '0' && *c <= '9' ? 10 * digits + (*c - '0') : digits;
    digits = value < 0 ? -digits : digits;
    if (places > FRACTION_DIGITS)
        return digits + (strtod(text, NULL) < value);
    return digits * power_of_ten(FRACTION_DIGITS - places);
}

/* The least that may be written. A reader rounds a fraction to a double, so an exclusive bound moves by one of those.
 */
static fixed least_allowed(bound b, int places)
{
    if (b.value <= -TOO_LARGE)
        return 1 - power_of_ten(WHOLE_DIGITS + places);
    if (!places)
        return b.is_exclusive ? (fixed)floorl(b.value) + 1 : (fixed)ceill(b.value);
    double value = (double)b.value;
    return to_decimal(value < b.value || (value == b.value && b.is_exclusive) ? nextafter(value, INFINITY) : value);
}

/* Magnitudes that have the same number of digits before the point. */
typedef struct span {
    char low[DIGITS + 1], high[DIGITS + 1];
    int whole, length;
} span;

static void write_free_digits(bytes *out, const span *s, int at)
{
    if (at < s->whole)
        bytes_format(out, " [0-9]{%d}", s->whole - at);
    if (at <= s->whole && s->whole < s->length)
        bytes_format(out, " (\".\" [0-9]{1,%d})?", s->length - s->whole);
    else if (at > s->whole)
        bytes_format(out, " [0-9]{0,%d}", s->length - at);
}

/* The digits from `at` on. Those before it may have been the same as those of either end. */
static void write_digits(bytes *out, const span *s, int at, bool at_low, bool at_high)
{
    at_low &= s->low[at + strspn(s->low + at, "0")] != 0;
    at_high &= s->high[at + strspn(s->high + at, "9")] != 0;
    if (!at_low && !at_high) {
        write_free_digits(out, s, at);
        return;
    }
    int low = at_low ? s->low[at] : '0', high = at_high ? s->high[at] : '9';
    bytes_append_text(out, at == s->whole ? " (\".\" (" : " ((");
    for (int first = low; first <= high;) {
        int last = (at_low && first == low) || first == high ? first : high - at_high;
        bytes_format(out, "%s[%c-%c]", first > low ? " | " : "", first, last);
        write_digits(out, s, at + 1, at_low && first == low, at_high && last == high);
        first = last + 1;
    }
    bytes_append_text(out, at >= s->whole && !at_low ? "))?" : "))");
}

static void spell(char *digits, fixed value, int length)
{
    for (digits[length] = 0; length--; value /= 10)
        digits[length] = (char)('0' + (int)(value % 10));
}

static const char *magnitude_rule(schema_builder *b, fixed low, fixed high, int places)
{
    bytes body = {0};
    for (int whole = 1; whole <= WHOLE_DIGITS; whole++) {
        fixed first = whole > 1 ? power_of_ten(whole - 1 + places) : 0, last = power_of_ten(whole + places) - 1;
        if (MAX(low, first) > MIN(high, last))
            continue;
        span s = {.whole = whole, .length = whole + places};
        body_add_choice(&body, "");
        if (whole > 1 && low <= first && high >= last) { /* all of this length, and perhaps of more */
            while (whole < WHOLE_DIGITS && high >= power_of_ten(whole + 1 + places) - 1)
                whole++;
            bytes_format(&body, "[1-9] [0-9]{%d,%d}", s.whole - 1, whole - 1);
            write_free_digits(&body, &s, s.whole);
            continue;
        }
        spell(s.low, MAX(low, first), s.length);
        spell(s.high, MIN(high, last), s.length);
        write_digits(&body, &s, 0, true, true);
    }
    return builder_rule(b, &body);
}

const char *rule_for_number(schema_builder *b, const clause *c, bool fractions_too)
{
    const char *any = fractions_too ? ANY_NUMBER : ANY_INTEGER;
    bound lower = find_bound(c, 1), upper = find_bound(c, -1);
    if (isinf(lower.value) && isinf(upper.value))
        return any;
    if (fractions_too && lower.value == 0 && !lower.is_exclusive && isinf(upper.value))
        return ANY_MAGNITUDE;
    if (lower.value > -upper.value || (lower.value == -upper.value && (lower.is_exclusive || upper.is_exclusive)))
        return NULL;
    int places = fractions_too ? FRACTION_DIGITS : 0;
    bool is_too_large = lower.value >= TOO_LARGE || upper.value >= TOO_LARGE;
    fixed low = is_too_large ? 0 : least_allowed(lower, places),
          high = is_too_large ? 0 : -least_allowed(upper, places);
    if (is_too_large || (fractions_too && low > high)) {
        builder_note(b, "its bounds need too many digits");
        return any;
    }
    const char *positive = magnitude_rule(b, MAX(low, 0), high, places);
    const char *negative = magnitude_rule(b, MAX(-high, 1), -low, places);
    if (!negative)
        return positive;
    return builder_format(b, "\"-\" %s%s%s", negative, positive ? " | " : "", positive ? positive : "");
}
