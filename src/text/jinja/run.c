#include "text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

/* The fixed parts stop a runaway within a second, and leave room for published templates that compare every message
 * with every other. docs/templates.md states these four. */
enum { FIXED_STEPS = 16 << 20, STEPS_PER_BYTE = 64, FIXED_BYTES = 64 << 20, BYTES_PER_BYTE = 32 };

bool jinja_guard(jinja_run *r, void (*body)(jinja_run *r, void *context), void *context)
{
    r->steps_left = FIXED_STEPS;
    r->bytes_left = FIXED_BYTES;
    r->line = 1;
    if (setjmp(r->escape))
        return false;
    body(r, context);
    return true;
}

static _Noreturn void escape(jinja_run *r, hearth_status status, const char *why)
{
    error_set(r->err, status, "line %d: %s%s%s", r->line, r->function ? r->function : "", r->function ? ": " : "", why);
    longjmp(r->escape, 1);
}

void jinja_fail(jinja_run *r, const char *format, ...)
{
    char why[sizeof r->err->message];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(why, sizeof why, format, args);
    va_end(args);
    escape(r, HEARTH_INVALID, why);
}

void jinja_fail_limit(jinja_run *r, const char *why)
{
    escape(r, HEARTH_UNSUPPORTED, why);
}

void jinja_fail_memory(jinja_run *r)
{
    escape(r, HEARTH_NO_MEMORY, "out of memory");
}

void jinja_allow(jinja_run *r, size_t input_bytes)
{
    r->steps_left += STEPS_PER_BYTE * (int64_t)input_bytes;
    r->bytes_left += BYTES_PER_BYTE * (int64_t)input_bytes;
}

static void require_room(jinja_run *r, size_t count, size_t item_bytes)
{
    int64_t room = r->bytes_left - (int64_t)r->text.length;
    size_t wanted;
    if (room < 0 || __builtin_mul_overflow(count, item_bytes, &wanted) || wanted > (size_t)room)
        jinja_fail_limit(r, "the template needs more memory than its input allows");
}

void *jinja_alloc(jinja_run *r, size_t count, size_t item_bytes)
{
    require_room(r, count, item_bytes);
    r->bytes_left -= (int64_t)ROUND_UP(count * item_bytes, 16);
    void *memory = arena_alloc(&r->memory, count, item_bytes);
    if (!memory)
        jinja_fail_memory(r);
    return memory;
}

void jinja_wrote(jinja_run *r, size_t mark)
{
    if (r->text.failed)
        jinja_fail_memory(r);
    require_room(r, 0, 0);
    jinja_scan(r, r->text.length - mark);
}

void jinja_write(jinja_run *r, span text)
{
    size_t mark = r->text.length;
    require_room(r, text.length, 1);
    bytes_append(&r->text, text.data, text.length);
    jinja_wrote(r, mark);
}

void jinja_write_text(jinja_run *r, const char *text)
{
    jinja_write(r, span_of(text));
}

void jinja_write_format(jinja_run *r, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    jinja_spend(r, 8 + 2 * strlen(text));
    jinja_write_text(r, text);
}

void jinja_write_repeated(jinja_run *r, span text, int64_t times)
{
    require_room(r, (size_t)MAX(times, 0), text.length);
    for (int64_t i = 0; text.length && i < times; i++)
        jinja_write(r, text);
}

span jinja_take(jinja_run *r, size_t mark)
{
    size_t length = r->text.length - mark;
    if (!length)
        return span_of("");
    char *copy = jinja_alloc(r, length, 1);
    memcpy(copy, r->text.data + mark, length);
    bytes_truncate(&r->text, mark);
    return (span){copy, length};
}
