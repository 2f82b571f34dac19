/* Sums run in a fixed number of lanes, which the compiler vectorizes without changing their order. */
#include "sample/choices.h"

#include "base/aligned.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum {
    LANES = 32,
    FEW = 2048, /* more entries than this are quicker left in place among the others */
};

#define FOUR_BITS(first) 1u << (first), 2u << (first), 4u << (first), 8u << (first)
static const uint32_t lane_bits[LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                          FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

choices *choices_open(int vocabulary, error *err)
{
    size_t room = (size_t)ROUND_UP(vocabulary, CHOICE_BLOCK);
    choices *c = malloc(sizeof *c);
    float *arrays = aligned_allocate(64, room * (3 * sizeof(float) + 2 * sizeof(int32_t) + sizeof(candidate)));
    if (!c || !arrays) {
        free(c);
        aligned_free(arrays);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *c = (choices){.vocabulary = vocabulary, .logits = arrays, .weights = arrays + room, .keys = arrays + 2 * room};
    c->ids = (int32_t *)(void *)(c->keys + room);
    c->found = c->ids + room;
    c->ranked = (candidate *)(void *)(c->found + room);
    return c;
}

void choices_close(choices *c)
{
    if (c)
        aligned_free(c->logits);
    free(c);
}

static void set_count(choices *c, int count, bool is_whole)
{
    c->count = count;
    c->is_whole = is_whole;
    c->largest = NAN;
    for (int i = count; i < choices_padded(c); i++)
        c->logits[i] = -INFINITY;
}

WIDE void choices_load_all(choices *c, const float *logits)
{
    float *restrict to = c->logits;
    for (int i = 0, count = c->vocabulary; i < count; i++)
        to[i] = limit_logit(logits[i]);
    set_count(c, c->vocabulary, true);
    c->unseen = c->doubt = NO_MARK;
    c->floor = -INFINITY;
}

void choices_load_some(choices *c, const candidate *some, int count)
{
    int loaded = 0;
    for (const candidate *next = some; next < some + count; next++) {
        if (next->logit == -INFINITY)
            continue;
        int at = loaded++;
        for (; at > 0 && c->ids[at - 1] > next->id; at--) {
            c->ids[at] = c->ids[at - 1];
            c->logits[at] = c->logits[at - 1];
        }
        c->ids[at] = next->id;
        c->logits[at] = limit_logit(next->logit);
    }
    set_count(c, loaded, false);
    c->unseen = c->doubt = NO_MARK;
    c->floor = -INFINITY;
}

WIDE void choices_mask(choices *c, const uint64_t *mask)
{
    for (int first = 0, end = choices_padded(c); first < end; first += LANES) {
        uint32_t bits = (uint32_t)(mask[first / 64] >> first % 64);
        float *logits = c->logits + first;
        for (int i = 0; i < LANES; i++)
            logits[i] = bits & lane_bits[i] ? logits[i] : -INFINITY;
    }
    choices_keep_from(c, -INFINITY);
}

bool choices_any(choices *c)
{
    return choices_find(c, c->logits, -FLT_MAX, INFINITY, 0) != 0;
}

WIDE float choices_largest(choices *c)
{
    if (!isnan(c->largest))
        return c->largest;
    float lanes[LANES], largest = -INFINITY;
    for (int i = 0; i < LANES; i++)
        lanes[i] = -INFINITY;
    for (const float *x = c->logits, *end = x + choices_padded(c); x < end; x += LANES)
        for (int i = 0; i < LANES; i++)
            lanes[i] = MAX(lanes[i], x[i]);
    for (int i = 0; i < LANES; i++)
        largest = MAX(largest, lanes[i]);
    return c->largest = largest;
}

/* Rounding may make different logits equal, so a mark no longer tells anything about ties. */
static candidate divide_mark(candidate mark, float temperature)
{
    return (candidate){-1, limit_logit(mark.logit / temperature)};
}

WIDE void choices_divide(choices *c, float temperature)
{
    float *logits = c->logits;
    for (int i = 0, count = choices_padded(c); i < count; i++)
        logits[i] = limit_logit(logits[i] / temperature);
    c->largest = limit_logit(c->largest / temperature);
    c->unseen = divide_mark(c->unseen, temperature);
    c->doubt = divide_mark(c->doubt, temperature);
    c->floor = limit_logit(c->floor / temperature);
}

/* exp(x) for x <= 0, to a few parts in ten million, and 0 below -60: 2^n times Taylor's series of what is left. */
static inline float quick_exp(float x)
{
    const float rounder = 0x1.8p23f + 127; /* leaves the biased exponent in the low bits */
    float within = MAX(x, -60.0f), shifted = within * 1.44269504f + rounder, scale;
    float rest = within - (shifted - rounder) * 0.693147181f;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits <<= 23;
    memcpy(&scale, &bits, sizeof scale);
    float high = 1.0f / 24 + rest * (1.0f / 120 + rest * (1.0f / 720));
    float series = 1 + rest * (1 + rest * (0.5f + rest * (1.0f / 6 + rest * high)));
    return x < -60.0f ? 0 : series * scale;
}

static double sum_lanes(const float lanes[LANES])
{
    double sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

static int sum_counts(const int lanes[LANES])
{
    int sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

WIDE double choices_weigh(choices *c)
{
    float sums[LANES] = {0}, largest = choices_largest(c), *restrict w = c->weights;
    for (const float *restrict x = c->logits, *end = x + choices_padded(c); x < end; x += LANES, w += LANES) {
        for (int i = 0; i < LANES; i++)
            w[i] = quick_exp(x[i] - largest);
        for (int i = 0; i < LANES; i++)
            sums[i] += w[i];
    }
    return sum_lanes(sums);
}

WIDE double choices_mean_gap(const choices *c, double total_weight)
{
    float sums[LANES] = {0}, largest = c->largest;
    const float *w = c->weights;
    for (const float *x = c->logits, *end = x + choices_padded(c); x < end; x += LANES, w += LANES)
        for (int i = 0; i < LANES; i++)
            sums[i] += w[i] * MAX(x[i] - largest, -FLT_MAX);
    return sum_lanes(sums) / total_weight;
}

WIDE spread choices_spread(const choices *c, float center)
{
    float sums[LANES] = {0}, squares[LANES] = {0};
    int counts[LANES] = {0};
    for (const float *x = c->logits, *end = x + choices_padded(c); x < end; x += LANES) {
        for (int i = 0; i < LANES; i++) {
            float gap = x[i] > -INFINITY ? x[i] - center : 0;
            counts[i] += x[i] > -INFINITY;
            sums[i] += gap;
            squares[i] += gap * gap;
        }
    }
    return (spread){sum_counts(counts), sum_lanes(sums), sum_lanes(squares)};
}

WIDE share choices_share(const choices *c, const float *keys, const float *weights, float least)
{
    float sums[LANES] = {0};
    int counts[LANES] = {0};
    const float *w = weights ? weights : keys;
    for (const float *x = keys, *end = x + choices_padded(c); x < end; x += LANES, w += LANES) {
        for (int i = 0; i < LANES; i++) {
            float weight = w[i];
            counts[i] += x[i] >= least;
            sums[i] += x[i] >= least ? weight : 0;
        }
    }
    return (share){sum_counts(counts), weights ? sum_lanes(sums) : 0};
}

WIDE int choices_find(choices *c, const float *keys, float least, float beyond, int most)
{
    int count = 0;
    for (int first = 0, end = choices_padded(c); first < end && count <= most; first += LANES) {
        const float *x = keys + first;
        uint32_t hits = 0;
        for (int i = 0; i < LANES; i++)
            hits |= -(uint32_t)((x[i] >= least) & (x[i] < beyond)) & lane_bits[i];
        for (; hits; hits &= hits - 1)
            c->found[count++] = first + __builtin_ctz(hits);
    }
    return count <= most ? count : -1;
}

WIDE static void strike_out(choices *c, const float *keys, candidate last)
{
    for (int first = 0, end = choices_padded(c); first < end; first += LANES) {
        float kept[LANES], *logits = c->logits + first;
        const float *x = keys + first;
        for (int i = 0; i < LANES; i++) {
            float logit = logits[i];
            kept[i] = (x[i] > last.logit) | ((x[i] == last.logit) & (first + i <= last.id)) ? logit : -INFINITY;
        }
        memcpy(logits, kept, sizeof kept);
    }
}

void choices_keep(choices *c, const float *keys, candidate last)
{
    int count = choices_find(c, keys, last.logit, INFINITY, FEW), kept = 0;
    if (count < 0) {
        strike_out(c, keys, last);
        c->largest = keys == c->logits ? c->largest : NAN;
        if (last.id == INT32_MAX || (count = choices_find(c, c->logits, -FLT_MAX, INFINITY, FEW)) < 0)
            return;
    }
    for (const int32_t *at = c->found; at < c->found + count; at++) {
        if (keys[*at] == last.logit && *at > last.id)
            continue;
        candidate moved = choice_at(c, *at);
        c->ids[kept] = moved.id;
        c->logits[kept++] = moved.logit;
    }
    set_count(c, kept, false);
}

void choices_keep_from(choices *c, float least)
{
    choices_keep(c, c->logits, (candidate){INT32_MAX, MAX(least, -FLT_MAX)});
}
