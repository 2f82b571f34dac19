/* The tokens that a sampler may still choose, and the passes over them. Nothing sorts the vocabulary or calls the
 * C library for each token: 250,000 logits take some tens of microseconds a pass.
 *
 * The choices may be only the best candidates of a row. Two marks then say what is not known, and a sampler that cannot
 * decide in spite of them asks for all logits. Once both marks are gone, the arrays are the same, bit for bit, as those
 * that all logits would have led to, and so is whatever follows. */
#pragma once

#include "base/error.h"
#include "plan/batch.h"

#include <math.h>

/* Builds a function for AVX2 as well. The thread sanitizer cannot run the code that picks the version. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif

enum { CHOICE_BLOCK = 64 };

#define LOGIT_LIMIT 1e15f /* so that products and sums of squares stay finite */
#define NO_MARK ((candidate){.logit = -INFINITY})

typedef struct choices {
    int vocabulary;
    int count;     /* of entries, in the order of their ids. Each array is padded to whole blocks */
    bool is_whole; /* entry i is token i, and `ids` is unused */
    int32_t *ids;
    float *logits; /* -INFINITY for a token that is out, and for padding */
    float largest; /* or NaN, after the logits have changed */

    candidate unseen; /* tokens without an entry may be in, but none ranks ahead of this */
    candidate doubt;  /* the entries that do not rank ahead of this may be out */
    float floor;      /* and the tokens below this are surely out */

    float *weights, *keys; /* working space */
    int32_t *found;
    candidate *ranked;
} choices;

choices *choices_open(int vocabulary, error *err);
void choices_close(choices *c);

static inline float limit_logit(float logit)
{
    float low = logit < -LOGIT_LIMIT ? -LOGIT_LIMIT : logit, limited = low > LOGIT_LIMIT ? LOGIT_LIMIT : low;
    return logit == -INFINITY ? logit : limited;
}

static inline bool ranks_ahead(candidate a, candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static inline candidate choice_at(const choices *c, int entry)
{
    return (candidate){c->is_whole ? entry : c->ids[entry], c->logits[entry]};
}

static inline int choices_padded(const choices *c)
{
    return ROUND_UP(c->count, CHOICE_BLOCK);
}

static inline bool choices_are_exact(const choices *c)
{
    return c->unseen.logit == -INFINITY && c->doubt.logit == -INFINITY;
}

/* Each leaves no marks. No logit may be NaN, and the candidates are few, in any order. */
void choices_load_all(choices *c, const float *logits);
void choices_load_some(choices *c, const candidate *some, int count);

/* Right after choices_load_all: keeps the tokens whose bit is set. */
void choices_mask(choices *c, const uint64_t *mask);

/* Whether any token is in. */
bool choices_any(choices *c);

/* -INFINITY if every token is out. */
float choices_largest(choices *c);

/* Divides the logits, and the marks with them. */
void choices_divide(choices *c, float temperature);

/* Sets each weight to exp(logit - largest), and returns their sum. */
double choices_weigh(choices *c);

/* After choices_weigh: the expected value of logit - largest. */
double choices_mean_gap(const choices *c, double total_weight);

typedef struct spread {
    int count;
    double sum, squares;
} spread;

/* Of logit - center, over the tokens that are in. */
spread choices_spread(const choices *c, float center);

typedef struct share {
    int count;
    double weight;
} share;

/* Of the entries whose key is at least `least`. The keys are `logits` or `keys`; the weights may be NULL. */
share choices_share(const choices *c, const float *keys, const float *weights, float least);

/* Lists in `found` the entries with least <= key < beyond. Gives up with -1 once there are more than `most`. */
int choices_find(choices *c, const float *keys, float least, float beyond, int most);

/* Keeps the entries up to `last`, which holds an entry's index and key, in the order of falling keys. */
void choices_keep(choices *c, const float *keys, candidate last);

/* Keeps the logits of at least `least`. */
void choices_keep_from(choices *c, float least);
