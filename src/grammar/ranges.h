/* Sets of characters or tokens, as inclusive ranges. A zeroed set is empty. Private to this folder.
 * A failed allocation sets `failed`, so the caller checks once, at the end. */
#pragma once

#include "grammar/list.h"

enum { LAST_CHARACTER = 0x10ffff, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff };

typedef struct range {
    uint32_t first, last;
} range;

typedef struct ranges {
    LIST(range) list;
    bool failed;
} ranges;

/* Adds nothing if `first` is past `last`. */
void ranges_add(ranges *set, uint32_t first, uint32_t last);
void ranges_add_all(ranges *set, const range *more, size_t count);

/* Sorts the ranges and joins those that touch. The two calls after it leave the set so, too. */
void ranges_sort(ranges *set);
void ranges_invert(ranges *set, uint32_t last); /* among 0 to `last` */
void ranges_remove(ranges *set, uint32_t first, uint32_t last);

bool ranges_have(const range *sorted, size_t count, uint32_t value);

void ranges_free(ranges *set);

/* Reads a code of `digits` hexadecimal digits from text that ends in a NUL. False if there are fewer. */
bool ranges_read_code(const char **text, int digits, uint32_t *value);
