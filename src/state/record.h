/* One piece of a conversation on disk: this head, little-endian, and then a body in the stored form of plan/cache.h.
 * docs/conversations.md describes the files. A change to either needs a new version, and a reader for the old. */
#pragma once

#include "base/error.h"
#include "plan/cache.h"
#include "state/fingerprint.h"

enum { RECORD_VERSION = 1 };

/* A record's `part` is a pool, or one of these. */
enum { RECORD_CHECKPOINT = -1, RECORD_SAVED = -2 };

typedef struct record {
    char magic[8];
    uint32_t version;
    int32_t part;
    fingerprint model;
    fingerprint parent; /* of the adapters' scales, and the `start` tokens before this page */
    int32_t start, cells;
    int32_t tokens[PAGE_CELLS]; /* zeros after `cells` */
    uint64_t body_bytes;
    fingerprint body_sum, head_sum;
} record;

/* The name of its file in a cache folder: the model's part, a dash, its own part and a NUL. */
enum { RECORD_MODEL_DIGITS = 16, RECORD_NAME_BYTES = RECORD_MODEL_DIGITS + 1 + 32 + 1 };

void record_name(const record *r, char name[RECORD_NAME_BYTES]);

/* Whether a name begins as those of records do, which a half-written one's does too. */
bool record_name_matches(const char *name);

/* Fills the magic, the version and the sums. */
void record_seal(record *r, const void *body);

/* Each message continues a sentence that names the file. */
bool record_check_head(const record *r, fingerprint model, error *err);
bool record_check_body(const record *r, const void *body, error *err);
