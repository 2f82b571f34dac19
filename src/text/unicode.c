#include "text/unicode.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_MARK = 0x300,        /* nothing below it changes under NFC or joins what stands before it */
    HANGUL_TAIL_BASE = 0x11a7, /* joins nothing either, but utf8proc before 2.10 lets a syllable swallow it */
    LONGEST_DECOMPOSITION = 4,
};

static bool is_space(int32_t code)
{
    if (code < 0x80)
        return code == ' ' || (code >= '\t' && code <= '\r');
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

size_t unicode_leading_space(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        character c = unicode_read(text + at, length - at);
        if (!is_space(c.code))
            break;
        at += c.width;
    }
    return at;
}

size_t unicode_trailing_space(const char *text, size_t length)
{
    size_t end = length;
    while (end) {
        size_t start = end - 1;
        while (start && end - start < 3 && (text[start] & 0xc0) == 0x80)
            start--;
        character c = unicode_read(text + start, end - start);
        if (c.width != end - start || !is_space(c.code))
            break;
        end = start;
    }
    return length - end;
}

static uint8_t combining_class(int32_t code)
{
    return (uint8_t)utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort. utf8proc's own ordering is quadratic in the length of a run of marks. */
static void sort_marks(int32_t *marks, size_t count, int32_t *scratch)
{
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < 257; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        scratch[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, scratch, count * sizeof *marks);
}

static void order_marks(int32_t *codes, size_t count, int32_t *scratch)
{
    for (size_t start = 0; start < count; start++) {
        size_t end = start;
        bool ordered = true;
        for (; end < count && combining_class(codes[end]); end++)
            ordered &= end == start || combining_class(codes[end - 1]) <= combining_class(codes[end]);
        if (!ordered)
            sort_marks(codes + start, end - start, scratch);
        start = end;
    }
}

/* `text` is valid, and is `characters` long. */
static void append_composed(bytes *out, const char *text, size_t length, size_t characters)
{
    size_t capacity = characters * LONGEST_DECOMPOSITION, count = 0;
    int32_t *codes = malloc(2 * capacity * sizeof *codes);
    if (!codes) {
        out->failed = true;
        return;
    }
    for (size_t at = 0; at < length;) {
        character c = unicode_read(text + at, length - at);
        count +=
            (size_t)utf8proc_decompose_char(c.code, codes + count, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        at += c.width;
    }
    order_marks(codes, count, codes + capacity);
    utf8proc_ssize_t written = utf8proc_reencode(codes, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    bytes_append(out, codes, (size_t)written);
    free(codes);
}

void unicode_append_nfc(bytes *out, const char *text, size_t length)
{
    size_t copied = 0;
    for (size_t start = 0, end = 0; start < length; start = end) {
        /* A stretch is one character and all that follow it and might join it or change. */
        character first = unicode_read(text + start, length - start);
        size_t characters = 1;
        for (end = start + first.width; first.code >= 0 && end < length; characters++) {
            character c = unicode_read(text + end, length - end);
            if (c.code < FIRST_MARK || c.code == HANGUL_TAIL_BASE)
                break;
            end += c.width;
        }
        if (characters == 1 && first.code < FIRST_MARK)
            continue;
        bytes_append(out, text + copied, start - copied);
        append_composed(out, text + start, end - start, characters);
        copied = end;
    }
    bytes_append(out, text + copied, length - copied);
}
