#include "text/jinja/reals.h"

#include <stdio.h>
#include <stdlib.h>

enum { POINT_BYTES = 16, REAL_BYTES = 512 };

/* What strtod and printf have for a point. Unlike localeconv, any thread may ask. */
static const char *locale_point(char zero[POINT_BYTES])
{
    (void)snprintf(zero, POINT_BYTES, "%.1f", 0.0);
    zero[strlen(zero) - 1] = 0;
    return zero + 1;
}

static void write_with_point(jinja_run *r, const char *text, const char *old_point, const char *new_point)
{
    const char *found = strstr(text, old_point);
    if (found) {
        jinja_write(r, (span){text, (size_t)(found - text)});
        jinja_write_text(r, new_point);
    }
    jinja_write_text(r, found ? found + strlen(old_point) : text);
}

bool jinja_read_real(jinja_run *r, const char *text, double *real)
{
    char zero[POINT_BYTES], *rest;
    const char *point = locale_point(zero);
    size_t mark = r->text.length;
    jinja_spend(r, 16);
    write_with_point(r, text, ".", point);
    *real = strtod(r->text.data + mark, &rest);
    bool is_whole = !*rest && (!strcmp(point, ".") || !strstr(text, point));
    bytes_truncate(&r->text, mark);
    return is_whole;
}

void jinja_write_real(jinja_run *r, char conversion, int precision, double real)
{
    char zero[POINT_BYTES], text[REAL_BYTES];
    (void)snprintf(text, sizeof text,
                   conversion == 'f'   ? "%.*f"
                   : conversion == 'e' ? "%.*e"
                                       : "%.*g",
                   precision, real);
    jinja_spend(r, 16 + 2 * strlen(text));
    write_with_point(r, text, locale_point(zero), ".");
}
