/* Turns bytes that arrive in pieces into whole UTF-8 characters. */
#pragma once

#include "base/bytes.h"

/* Appends the characters of `data` to `out`, with U+FFFD for each longest run that could only have begun one, as
 * Unicode advises. Unless this is the `last` piece, an unfinished character at the end is left for the next call.
 * Returns how many bytes it used. */
size_t utf8_stream_take(const char *data, size_t length, bool last, bytes *out);
