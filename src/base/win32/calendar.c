/* Microsoft's strftime knows only the conversions of C89, and gives up at any other. Templates are written for glibc's.
 */
#include "base/calendar.h"

#include "base/bytes.h"
#include "base/common.h"

#include <string.h>
#include <time.h>

static const struct {
    char letter;
    const char *format;
} compounds[] = {
    {'c', "%a %b %e %T %Y"},
    {'D', "%m/%d/%y"},
    {'F', "%Y-%m-%d"},
    {'h', "%b"},
    {'n', "\n"},
    {'r', "%I:%M:%S %p"},
    {'R', "%H:%M"},
    {'t', "\t"},
    {'T', "%H:%M:%S"},
    {'x', "%D"},
    {'X', "%T"},
    {'e', "%_d"},
    {'k', "%_H"},
    {'l', "%_I"},
};

static void expand(bytes *out, const char *format, const struct tm *local);

static int offset_minutes(const struct tm *local)
{
    struct tm as_local = *local, as_universal = *local;
    return (int)((_mkgmtime(&as_universal) - mktime(&as_local)) / 60);
}

static bool convert(bytes *out, char letter, const struct tm *local)
{
    for (size_t i = 0; i < COUNT_OF(compounds); i++)
        if (compounds[i].letter == letter) {
            expand(out, compounds[i].format, local);
            return true;
        }
    char text[128];
    if (letter == 'u')
        bytes_format(out, "%d", local->tm_wday ? local->tm_wday : 7);
    else if (letter == 'C')
        bytes_format(out, "%02d", local->tm_year / 100 + 19);
    else if (letter == 'z')
        bytes_format(out, "%+05d", offset_minutes(local) / 60 * 100 + offset_minutes(local) % 60);
    else if (letter && strchr("aAbBdHIjmMpSUwWyYZ%", letter))
        bytes_append(out, text, strftime(text, sizeof text, (char[]){'%', letter, 0}, local));
    else
        return false;
    return true;
}

/* The flag '-' drops a number's padding, and '_' makes it spaces. */
static void repad(bytes *number, char flag)
{
    size_t padding = 0;
    while (padding + 1 < number->length && strchr("0 ", number->data[padding]))
        padding++;
    if (flag == '-')
        bytes_drop_front(number, padding);
    else if (padding)
        memset(number->data, ' ', padding);
}

static void expand(bytes *out, const char *format, const struct tm *local)
{
    for (const char *at = format; *at; at++) {
        bool has_flag = *at == '%' && (at[1] == '-' || at[1] == '_');
        bytes part = {0};
        if (*at == '%' && convert(&part, at[1 + has_flag], local)) {
            if (has_flag)
                repad(&part, at[1]);
            bytes_append(out, part.data, part.length);
            at += 1 + has_flag;
        } else {
            bytes_append(out, at, 1);
        }
        out->failed |= part.failed;
        bytes_free(&part);
    }
}

size_t calendar_format(char *text, size_t capacity, const char *format, time_t moment)
{
    struct tm local;
    bytes out = {0};
    if (localtime_s(&local, &moment) == 0)
        expand(&out, format, &local);
    size_t length = !out.failed && out.length < capacity ? out.length : 0;
    if (length)
        memcpy(text, out.data, length + 1);
    bytes_free(&out);
    return length;
}
