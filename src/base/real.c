#include "base/real.h"

#include "base/common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 64, MOST_EXPONENT = 9999 };

#define DIGITS "0123456789"

static const char *past_sign(const char *text)
{
    return text + (*text == '+' || *text == '-');
}

/* strtod knows only the locale's point, so it gets the digits without one, and an exponent that makes up for that. */
double real_read(const char *text, const char **end)
{
    const char *sign = text + strspn(text, " \t"), *whole = past_sign(sign);
    size_t whole_digits = strspn(whole, DIGITS);
    const char *fraction = whole + whole_digits + (whole[whole_digits] == '.');
    size_t places = strspn(fraction, DIGITS);
    *end = text;
    if (whole_digits + places == 0 || whole_digits + places > MOST_DIGITS)
        return 0;
    *end = fraction + places;
    long exponent = 0;
    if ((**end == 'e' || **end == 'E') && strspn(past_sign(*end + 1), DIGITS)) {
        char *rest;
        exponent = strtol(*end + 1, &rest, 10);
        *end = rest;
    }
    char plain[MOST_DIGITS + 32];
    (void)snprintf(plain, sizeof plain, "%.*s%.*se%ld", (int)(whole + whole_digits - sign), sign, (int)places, fraction,
                   MAX(exponent, -MOST_EXPONENT) - (long)places);
    return strtod(plain, NULL);
}
