#include "base/bytes.h"

#include "base/common.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(bytes *b, size_t more)
{
    b->failed |= more > SIZE_MAX / 4 - b->length;
    if (b->failed)
        return false;
    if (b->length + more < b->capacity)
        return true;
    size_t capacity = MAX(2 * b->capacity, b->length + more + 64);
    char *data = realloc(b->data, capacity);
    if (!data) {
        b->failed = true;
        return false;
    }
    b->data = data;
    b->capacity = capacity;
    return true;
}

void *bytes_extend(bytes *b, size_t length)
{
    if (!make_room(b, length))
        return NULL;
    b->length += length;
    b->data[b->length] = 0;
    return b->data + b->length - length;
}

void bytes_append(bytes *b, const void *data, size_t length)
{
    void *room = bytes_extend(b, length);
    if (room && length)
        memcpy(room, data, length);
}

void bytes_append_text(bytes *b, const char *text)
{
    bytes_append(b, text, strlen(text));
}

void bytes_format(bytes *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    b->failed |= length < 0;
    if (!make_room(b, (size_t)length))
        return;
    va_start(args, format);
    vsnprintf(b->data + b->length, (size_t)length + 1, format, args);
    va_end(args);
    b->length += (size_t)length;
}

void bytes_truncate(bytes *b, size_t length)
{
    assert(length <= b->length);
    b->length = length;
    if (b->data)
        b->data[length] = 0;
}

void bytes_drop_front(bytes *b, size_t length)
{
    if (!length)
        return;
    memmove(b->data, b->data + length, b->length - length);
    bytes_truncate(b, b->length - length);
}

void bytes_free(bytes *b)
{
    free(b->data);
    *b = (bytes){0};
}
