/* SHA-256, which the hub gives for large files, and SHA-1, from which Git names small ones (FIPS 180-4). */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum digest_kind { DIGEST_SHA1, DIGEST_SHA256 } digest_kind;

enum { DIGEST_SHA1_DIGITS = 40, DIGEST_SHA256_DIGITS = 64 };

typedef struct digest {
    digest_kind kind;
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
} digest;

digest digest_start(digest_kind kind);
void digest_add(digest *d, const void *data, size_t length);

/* Writes the sum of what has been added so far, as lower-case hexadecimal. */
void digest_finish(digest d, char text[DIGEST_SHA256_DIGITS + 1]);
