/* A vocabulary for the tests: control tokens, the 256 bytes, a few words, and then tokens without text. */
#pragma once

#include "support/unit.h"

#include "sample/sampler.h"

enum { END_TOKEN = 2, FIRST_BYTE = 5, SMALL = 320, LARGE = 6000 };

/* One is open at a time. */
word_list *fixture_open(int count);
void fixture_close(void);

int32_t token_of(const char *text);

/* Logits as a device gives them: the best `count`, and all of them on demand. */
typedef struct device_row {
    row_logits row;
    candidate best[MAX_PICK];
    const float *logits;
    bool was_fetched;
} device_row;

const row_logits *device_row_fill(device_row *d, const float *logits, int vocabulary, int count);

#define assert_succeeds(call, err)                                                                                     \
    do {                                                                                                               \
        if (!(call))                                                                                                   \
            fail_msg("%s", (err).message);                                                                             \
    } while (0)
