/* What each fuzz_NAME.c provides, and what they share. docs/development.md says how to run them. */
#pragma once

#include "base/bytes.h"
#include "base/common.h"
#include "format/source.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* ---- fuzz_NAME.c ---- */

/* True if the product took the input, and false with its message if it refused. A NUL follows the input. */
bool fuzz_one(key_text input, error *err);

typedef void seed_sink(key_text seed);

/* Makes the seeds that seeds/NAME.txt cannot hold. The product must take each. */
void fuzz_seeds(seed_sink *take);

/* ---- harness.c ---- */

/* Moves into a folder of its own, which goes at the exit, and silences the log. */
void fuzz_start(void);

/* fuzz_one on a copy of any bytes. Checks a refusal's message, and ends a run that takes too much of a processor. */
bool fuzz_run(const void *data, size_t length, error *err);

PRINTF_LIKE(1) _Noreturn void fuzz_fail(const char *format, ...);
#define REQUIRE(claim) ((claim) ? (void)0 : fuzz_fail("%s:%d: %s is false", __FILE__, __LINE__, #claim))

/* Returns `ok`. If that is false, `err` must name a cause, and not a lack of memory. */
bool fuzz_check(bool ok, const error *err);

/* An input may have several parts. One that stands for a file has that file's name on its first line. */
#define NEXT_PART "\n----\n"

/* Each takes something and its separator off the front. */
key_text take_part(key_text *rest);
key_text take_line(key_text *rest);

bool text_is(key_text text, const char *other);

/* From malloc, with no byte to spare, so that the sanitizer sees a read past it. */
char *exact_copy(key_text text, bool with_nul);

/* Gives the seed that `text` holds, and frees that. */
void give_seed(seed_sink *take, bytes *text);

/* The file goes on with zeros, which take no room, up to `least_bytes`. */
void put_file(const char *path, key_text content, uint64_t least_bytes);

/* ---- mutate_json.c ---- */

/* Changes one value of a part that is JSON, with `words` as new keys and texts. Returns the input's new length, or 0.
 */
size_t mutate_json(char *input, size_t length, size_t room, const json_t *words, uint64_t seed);
