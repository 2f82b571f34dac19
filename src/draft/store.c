#include "draft/store.h"

#include "base/file.h"
#include "base/private_file.h"

#include <math.h>
#include <string.h>

enum { STORE_VERSION = 1, MOST_LOADED_WEIGHT = 16 /* the next text may be of another kind */ };

static const char MAGIC[12] = "hearth-draft";

typedef struct store_head {
    char magic[sizeof MAGIC];
    uint32_t version;
    fingerprint sum; /* of the subject and the body */
} store_head;

typedef struct store_body {
    odds odds;
    cost_curve curves[REPLY_GROUPS][DEPTH_GROUPS];
    estimate credit;
} store_body;

/* The body is all estimates. */
typedef union stored {
    store_body body;
    estimate all[sizeof(store_body) / sizeof(estimate)];
} stored;

static bool make_usable(stored *s)
{
    for (size_t i = 0; i < COUNT_OF(s->all); i++) {
        estimate *e = &s->all[i];
        bool is_chance = i < sizeof(odds) / sizeof(estimate);
        if (!(e->weight >= 0 && fabsf(e->mean) <= 200) || (is_chance && (e->weight < 1 || e->mean < 0 || e->mean > 1)))
            return false;
        e->weight = MIN(e->weight, MOST_LOADED_WEIGHT);
    }
    return true;
}

bool store_load(const char *path, fingerprint subject, tuner *t, error *err)
{
    file_facts facts;
    bool is_plain = private_file_describe(path, &facts);
    if (is_plain ? facts.bytes == 0 : !file_exists(path))
        return true;
    store_head head;
    stored s;
    if (!is_plain || !private_file_read(path, &(file_parts){head.magic, &s, sizeof MAGIC, 0}, NULL) ||
        memcmp(head.magic, MAGIC, sizeof MAGIC) != 0)
        return FAIL(err, HEARTH_INVALID, "%s does not hold Hearth's estimates for drafts, and will not be replaced",
                    path);
    if (private_file_read(path, &(file_parts){&head, &s, sizeof head, sizeof s}, NULL) &&
        head.version == STORE_VERSION && fingerprint_equal(head.sum, fingerprint_add(subject, &s, sizeof s)) &&
        make_usable(&s)) {
        t->odds = s.body.odds;
        t->credit = s.body.credit.mean;
        memcpy(t->costs.curves, s.body.curves, sizeof s.body.curves);
    }
    return true;
}

bool store_save(const char *path, fingerprint subject, const tuner *t, error *err)
{
    store_body body = {t->odds, .credit.mean = MAX(t->credit, 0)};
    memcpy(body.curves, t->costs.curves, sizeof body.curves);
    store_head head = {.version = STORE_VERSION, .sum = fingerprint_add(subject, &body, sizeof body)};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    return private_file_write(path, &(file_parts){&head, &body, sizeof head, sizeof body}, err);
}
