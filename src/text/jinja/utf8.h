/* Text as Python sees it: a row of code points. Offsets are in bytes unless they are called characters. */
#pragma once

#include "text/jinja/run.h"

#define UTF8_ABSENT SIZE_MAX

typedef enum { STRIP_LEFT = 1, STRIP_RIGHT, STRIP_BOTH } strip_ends;

/* The code point at `*at`, which then moves past it. What is not UTF-8 reads as U+FFFD. */
int32_t jinja_next_character(span text, size_t *at);
size_t jinja_previous_character(span text, size_t at);
void jinja_write_character(jinja_run *r, int32_t c);
bool jinja_is_space(int32_t c);

size_t jinja_count_characters(jinja_run *r, span text);

/* Where a character starts, counting from the end if negative; UTF8_ABSENT if beyond either end. */
size_t jinja_character_offset(jinja_run *r, span text, int64_t character);

/* The first place of `part` at or after `from`; the last place of all; or UTF8_ABSENT. */
size_t jinja_find(jinja_run *r, span text, span part, size_t from);
size_t jinja_find_last(jinja_run *r, span text, span part);

/* Strips the characters of `set`, or white space if it is NULL. */
span jinja_strip(jinja_run *r, span text, const span *set, strip_ends ends);
