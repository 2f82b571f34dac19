#include "draft/store.h"

#include "base/file.h"
#include "base/private_file.h"

#include <math.h>
#include <string.h>

enum { STORE_VERSION = 2, MOST_LOADED_WEIGHT = 16 /* the next text may be of another kind */ };

static const char MAGIC[12] = "hearth-draft";

typedef struct store_head {
    char magic[sizeof MAGIC];
    uint32_t version;
    fingerprint sum; /* of the subject and the body */
} store_head;

typedef struct store_body {
    union {
        odds named;
        estimate all[sizeof(odds) / sizeof(estimate)];
    } odds;
    cost_curve curves[REPLY_GROUPS][DEPTH_GROUPS];
    double credit;
} store_body;

static bool is_sane(estimate e)
{
    return e.weight >= 0 && fabsf(e.mean) <= 200;
}

static bool is_usable_curve(const cost_curve *curve)
{
    bool is_usable = curve->widest >= 0 && is_sane(curve->draft_step) && is_sane(curve->draft_row);
    for (int i = 0; i < COST_TERMS; i++) {
        is_usable &= isfinite(curve->terms[i]);
        for (int j = 0; j < COST_TERMS; j++)
            is_usable &= isfinite(curve->covariance[i][j]);
    }
    return is_usable;
}

static bool make_usable(store_body *s)
{
    for (estimate *e = s->odds.all; e < s->odds.all + COUNT_OF(s->odds.all); e++) {
        if (!(e->weight >= 1 && e->mean >= 0 && e->mean <= 1))
            return false;
        e->weight = MIN(e->weight, MOST_LOADED_WEIGHT);
    }
    for (int i = 0; i < REPLY_GROUPS * DEPTH_GROUPS; i++)
        if (!is_usable_curve(&s->curves[i / DEPTH_GROUPS][i % DEPTH_GROUPS]))
            return false;
    return isfinite(s->credit);
}

bool store_load(const char *path, fingerprint subject, tuner *t, error *err)
{
    file_facts facts;
    bool is_plain = private_file_describe(path, &facts);
    if (is_plain ? facts.bytes == 0 : !file_exists(path))
        return true;
    store_head head;
    store_body s;
    if (!is_plain || !private_file_read(path, &(file_parts){head.magic, &s, sizeof MAGIC, 0}, NULL) ||
        memcmp(head.magic, MAGIC, sizeof MAGIC) != 0)
        return FAIL(err, HEARTH_INVALID, "%s does not hold Hearth's estimates for drafts, and will not be replaced",
                    path);
    if (private_file_read(path, &(file_parts){&head, &s, sizeof head, sizeof s}, NULL) &&
        head.version == STORE_VERSION && fingerprint_equal(head.sum, fingerprint_add(subject, &s, sizeof s)) &&
        make_usable(&s)) {
        t->odds = s.odds.named;
        t->credit = (float)s.credit;
        memcpy(t->costs.curves, s.curves, sizeof s.curves);
    }
    return true;
}

bool store_save(const char *path, fingerprint subject, const tuner *t, error *err)
{
    store_body body = {{t->odds}, .credit = MAX(t->credit, 0)};
    memcpy(body.curves, t->costs.curves, sizeof body.curves);
    store_head head = {.version = STORE_VERSION, .sum = fingerprint_add(subject, &body, sizeof body)};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    return private_file_write(path, &(file_parts){&head, &body, sizeof head, sizeof body}, err);
}
