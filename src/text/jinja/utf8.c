#include "text/jinja/utf8.h"

#include <utf8proc.h>

static bool continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

int32_t jinja_next_character(span text, size_t *at)
{
    size_t start = (*at)++;
    while (*at < text.length && continues(text.data[*at]))
        ++*at;
    int32_t c = (unsigned char)text.data[start];
    if (c >= 0x80 && utf8proc_iterate((const uint8_t *)text.data + start, (utf8proc_ssize_t)(*at - start), &c) < 0)
        return 0xfffd;
    return c;
}

size_t jinja_previous_character(span text, size_t at)
{
    do
        at--;
    while (at && continues(text.data[at]));
    return at;
}

void jinja_write_character(jinja_run *r, int32_t c)
{
    uint8_t encoded[4];
    size_t length = (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(c) ? c : 0xfffd, encoded);
    jinja_write(r, (span){(const char *)encoded, length});
}

bool jinja_is_space(int32_t c)
{
    if (c < 0xa0)
        return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ') || c == 0x85;
    return utf8proc_category(c) == UTF8PROC_CATEGORY_ZS || c == 0x2028 || c == 0x2029;
}

size_t jinja_count_characters(jinja_run *r, span text)
{
    jinja_scan(r, text.length);
    size_t count = text.length > 0;
    for (size_t at = 1; at < text.length; at++)
        count += !continues(text.data[at]);
    return count;
}

size_t jinja_character_offset(jinja_run *r, span text, int64_t character)
{
    size_t start = character < 0 ? text.length : 0, at = start;
    for (; character < 0 && at; character++)
        at = jinja_previous_character(text, at);
    for (; character > 0 && at < text.length; character--)
        jinja_next_character(text, &at);
    jinja_scan(r, 2 * (MAX(at, start) - MIN(at, start)));
    return character ? UTF8_ABSENT : at;
}

static bool stands_at(jinja_run *r, span text, span part, size_t at)
{
    size_t same = 0;
    while (same < part.length && text.data[at + same] == part.data[same])
        same++;
    jinja_scan(r, same);
    return same == part.length;
}

size_t jinja_find(jinja_run *r, span text, span part, size_t from)
{
    for (size_t at = from; at + part.length <= text.length; at++) {
        const char *first = part.length ? memchr(text.data + at, *part.data, text.length - at) : text.data + at;
        size_t next = first ? (size_t)(first - text.data) : text.length;
        jinja_scan(r, (next - at) / 16); /* memchr is that much faster than a loop */
        at = next;
        if (at + part.length <= text.length && stands_at(r, text, part, at))
            return at;
    }
    return UTF8_ABSENT;
}

size_t jinja_find_last(jinja_run *r, span text, span part)
{
    for (size_t end = text.length + 1; end-- > part.length;)
        if (stands_at(r, text, part, end - part.length))
            return end - part.length;
    return UTF8_ABSENT;
}

/* The end of the character at `at` if it is to be stripped, else 0. */
static size_t strippable(jinja_run *r, span text, size_t at, const span *set)
{
    size_t end = at;
    int32_t c = jinja_next_character(text, &end);
    jinja_scan(r, end - at);
    return (set ? jinja_find(r, *set, span_cut(text, at, end), 0) != UTF8_ABSENT : jinja_is_space(c)) ? end : 0;
}

span jinja_strip(jinja_run *r, span text, const span *set, strip_ends ends)
{
    while ((ends & STRIP_LEFT) && text.length) {
        size_t end = strippable(r, text, 0, set);
        if (!end)
            break;
        text = span_cut(text, end, text.length);
    }
    while ((ends & STRIP_RIGHT) && text.length) {
        size_t last = jinja_previous_character(text, text.length);
        if (!strippable(r, text, last, set))
            break;
        text.length = last;
    }
    return text;
}
