#include "engine/stops.h"

#include "base/arena.h"
#include "base/common.h"

#include <stdlib.h>
#include <string.h>

/* Knuth, Morris and Pratt's matcher. */
typedef struct matcher {
    const char *text;
    size_t length, matched;
    uint32_t *borders; /* borders[i]: the longest proper prefix of the first i + 1 bytes that also ends them */
} matcher;

struct stops {
    arena memory;
    size_t fed_bytes, clear_bytes;
    int count;
    matcher matchers[];
};

static size_t advance(const matcher *m, size_t matched, char next)
{
    while (matched && m->text[matched] != next)
        matched = m->borders[matched - 1];
    return matched + (m->text[matched] == next);
}

static bool add_matcher(stops *s, const char *text, error *err)
{
    if (!text)
        return FAIL(err, HEARTH_INVALID, "a stop text is NULL");
    size_t length = strlen(text);
    if (length > UINT32_MAX)
        return FAIL(err, HEARTH_INVALID, "a stop text is longer than 4 GiB");
    if (!length)
        return true;
    matcher *m = &s->matchers[s->count++];
    m->length = length;
    m->text = arena_text(&s->memory, text, length);
    m->borders = arena_alloc(&s->memory, length, sizeof *m->borders);
    if (!m->text || !m->borders)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 1; i < length; i++)
        m->borders[i] = (uint32_t)advance(m, m->borders[i - 1], text[i]);
    return true;
}

stops *stops_open(const char *const *texts, int count, error *err)
{
    if (count < 0 || count > MAX_STOPS || (count && !texts)) {
        error_set(err, HEARTH_INVALID, "there are %d stop texts; the limit is %d", count, MAX_STOPS);
        return NULL;
    }
    stops *s = calloc(1, sizeof *s + (size_t)count * sizeof(matcher));
    if (!s)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    for (int i = 0; s && i < count; i++) {
        if (!add_matcher(s, texts[i], err)) {
            stops_close(s);
            return NULL;
        }
    }
    return s;
}

void stops_close(stops *s)
{
    if (s)
        arena_free(&s->memory);
    free(s);
}

const char *stops_feed(stops *s, const char *data, size_t length)
{
    const char *found = NULL;
    size_t found_at = SIZE_MAX, longest_partial = 0;
    for (matcher *m = s->matchers; m < s->matchers + s->count; m++) {
        size_t used = 0;
        while (used < length && m->matched < m->length)
            m->matched = advance(m, m->matched, data[used++]);
        if (m->matched == m->length && s->fed_bytes + used - m->length < found_at) {
            found = m->text;
            found_at = s->fed_bytes + used - m->length;
        }
        longest_partial = MAX(longest_partial, m->matched);
    }
    s->fed_bytes += length;
    s->clear_bytes = found ? found_at : s->fed_bytes - longest_partial;
    return found;
}

size_t stops_clear_bytes(const stops *s)
{
    return s->clear_bytes;
}
