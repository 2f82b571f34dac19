/* One parse or one rendering: its memory, its budgets and its way out.
 * A failure jumps straight back to jinja_guard, so nothing below it checks results or owns anything but the run. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"
#include "base/common.h"

#include <setjmp.h>
#include <string.h>

enum {
    JINJA_NESTING_LIMIT = 256, /* of constructs in the text, and of macro calls */
    JINJA_BYTES_PER_STEP = 4,  /* scanning this much text takes about as long as evaluating a node */
};

/* Borrowed text, with no NUL after it. */
typedef struct span {
    const char *data;
    size_t length;
} span;

#define SPAN_ARGS(s) (int)MIN((s).length, 400), (s).data /* for "%.*s" in a message */

static inline span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

static inline span span_cut(span s, size_t start, size_t end)
{
    return (span){s.data + start, end - start};
}

static inline bool span_equal(span a, span b)
{
    return a.length == b.length && !memcmp(a.data, b.data, a.length);
}

static inline bool span_is(span s, const char *text)
{
    return (!s.length || *s.data == *text) && span_equal(s, span_of(text));
}

typedef struct jinja_run {
    arena memory;
    bytes text; /* the output; a string under construction sits on top of it until jinja_take */
    int64_t steps_left, bytes_left;
    int depth;
    uint64_t changes;     /* counts writes to namespaces, lists and dicts */
    uint64_t edits;       /* only those to lists and dicts */
    int line;             /* for messages */
    const char *function; /* the same: the filter, test or method that is running, or NULL */
    error *err;
    jmp_buf escape;
} jinja_run;

/* False if `body` failed. The caller frees `memory` and `text` either way. */
bool jinja_guard(jinja_run *r, void (*body)(jinja_run *r, void *context), void *context);

_Noreturn PRINTF_LIKE(2) void jinja_fail(jinja_run *r, const char *format, ...);
_Noreturn void jinja_fail_limit(jinja_run *r, const char *why);
_Noreturn void jinja_fail_memory(jinja_run *r);

/* Widens the budgets in proportion to a piece of input. */
void jinja_allow(jinja_run *r, size_t input_bytes);

static inline void jinja_spend(jinja_run *r, size_t steps)
{
    r->steps_left -= (int64_t)steps;
    if (r->steps_left < 0)
        jinja_fail_limit(r, "the template takes more steps than its input allows");
}

static inline void jinja_scan(jinja_run *r, size_t length)
{
    jinja_spend(r, 1 + length / JINJA_BYTES_PER_STEP);
}

/* Brackets every recursion over nodes or values, so that the C stack stays under two megabytes. */
static inline void jinja_enter(jinja_run *r)
{
    jinja_spend(r, 1);
    if (++r->depth > 8 * JINJA_NESTING_LIMIT)
        jinja_fail_limit(r, "the template nests calls or values too deeply");
}

static inline void jinja_leave(jinja_run *r)
{
    r->depth--;
}

/* Zeroed, and never NULL. */
void *jinja_alloc(jinja_run *r, size_t count, size_t item_bytes);

void jinja_write(jinja_run *r, span text);
void jinja_write_text(jinja_run *r, const char *text);
PRINTF_LIKE(2) void jinja_write_format(jinja_run *r, const char *format, ...); /* for numbers: under 512 bytes */
void jinja_write_repeated(jinja_run *r, span text, int64_t times);

/* Charges for what was appended to `text` directly since it had length `mark`. */
void jinja_wrote(jinja_run *r, size_t mark);

/* Moves what was written since `text` had length `mark` into the run's memory. */
span jinja_take(jinja_run *r, size_t mark);
