/* Characters in text that need not be valid UTF-8. */
#pragma once

#include "base/bytes.h"

#include <stdint.h>
#include <utf8proc.h>

typedef struct character {
    int32_t code; /* -1 for a byte that is not part of a valid character */
    uint32_t width;
} character;

/* The first character of `length` bytes, of which there is at least one. */
static inline character unicode_read(const char *text, size_t length)
{
    int32_t code = (uint8_t)*text;
    if (code < 0x80)
        return (character){code, 1};
    utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)length, &code);
    return width > 0 ? (character){code, (uint32_t)width} : (character){-1, 1};
}

/* The number of bytes of white space at the start, and at the end. */
size_t unicode_leading_space(const char *text, size_t length);
size_t unicode_trailing_space(const char *text, size_t length);

/* Appends the text in normalization form C, in linear time. Invalid bytes are kept. */
void unicode_append_nfc(bytes *out, const char *text, size_t length);
