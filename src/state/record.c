#include "state/record.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static_assert(sizeof(record) == 352, "the head of a record is a stored format");

static const char MAGIC[8] = {'H', 'E', 'A', 'R', 'T', 'H', 'C', 'S'};

void record_name(const record *r, char name[RECORD_NAME_BYTES])
{
    fingerprint own = fingerprint_add(r->parent, r->tokens, (size_t)r->cells * sizeof *r->tokens);
    own = fingerprint_add(own, &r->part, sizeof r->part);
    snprintf(name, RECORD_NAME_BYTES, "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64, r->model.low, own.high, own.low);
}

bool record_name_matches(const char *name)
{
    static const char digits[] = "0123456789abcdef";
    return strspn(name, digits) == RECORD_MODEL_DIGITS && name[RECORD_MODEL_DIGITS] == '-' &&
           strspn(name + RECORD_MODEL_DIGITS + 1, digits) == 32;
}

static fingerprint sum_head(const record *r)
{
    return fingerprint_add((fingerprint){0}, r, offsetof(record, head_sum));
}

void record_seal(record *r, const void *body)
{
    memcpy(r->magic, MAGIC, sizeof MAGIC);
    r->version = RECORD_VERSION;
    r->body_sum = fingerprint_add((fingerprint){0}, body, r->body_bytes);
    r->head_sum = sum_head(r);
}

bool record_check_head(const record *r, fingerprint model, error *err)
{
    if (memcmp(r->magic, MAGIC, sizeof MAGIC) != 0)
        return FAIL(err, HEARTH_INVALID, "is not a conversation that Hearth saved");
    if (r->version != RECORD_VERSION)
        return FAIL(err, HEARTH_UNSUPPORTED, "has version %" PRIu32 ", and this Hearth reads version %d", r->version,
                    RECORD_VERSION);
    if (!fingerprint_equal(r->head_sum, sum_head(r)) || r->start < 0 || r->cells < 0 || r->cells > PAGE_CELLS)
        return FAIL(err, HEARTH_INVALID, "is damaged");
    return fingerprint_equal(r->model, model) ||
           FAIL(err, HEARTH_INVALID,
                "was saved with other weights, adapters, cache types, RoPE settings or MTP drafts");
}

bool record_check_body(const record *r, const void *body, error *err)
{
    return fingerprint_equal(r->body_sum, fingerprint_add((fingerprint){0}, body, r->body_bytes)) ||
           FAIL(err, HEARTH_INVALID, "is damaged");
}
