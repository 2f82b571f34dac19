#include "engine/choices.h"

#include "base/common.h"
#include "base/random.h"

#include <float.h>
#include <math.h>

static bool comes_before(const choice *a, const choice *b)
{
    return a->rank < b->rank || (a->rank == b->rank && a->id < b->id);
}

static void swap(choice *a, choice *b)
{
    choice held = *a;
    *a = *b;
    *b = held;
}

/* Keeps the items of lowest rank, up to the first with which their weight reaches `target`. This is quickselect. */
static void keep_weight(choices *c, double target)
{
    choice *items = c->items;
    uint64_t seed = 0;
    int kept = 0, end = c->count; /* the items from `kept` to `end` are undecided */
    while (kept < end) {
        swap(&items[kept + (int)((random_bits(&seed) >> 32) * (uint64_t)(end - kept) >> 32)], &items[end - 1]);
        choice pivot = items[end - 1];
        int middle = kept;
        double before = 0;
        for (int i = kept; i < end - 1; i++) {
            if (comes_before(&items[i], &pivot)) {
                before += items[i].weight;
                swap(&items[i], &items[middle++]);
            }
        }
        swap(&items[middle], &items[end - 1]);
        if (middle > 0 && before >= target) {
            end = middle;
        } else {
            target -= before + pivot.weight;
            kept = middle + 1;
        }
    }
    c->count = kept;
}

static float largest_logit(const choices *c)
{
    float largest = -FLT_MAX;
    for (int i = 0; i < c->count; i++)
        largest = MAX(largest, c->items[i].logit);
    return largest;
}

/* Sets each weight in proportion to the probability, ranks the likeliest first, and returns the sum. */
static double weigh(choices *c, float largest)
{
    double total = 0;
    for (choice *item = c->items; item < c->items + c->count; item++) {
        item->rank = -item->logit;
        item->weight = expf(item->logit - largest);
        total += item->weight;
    }
    return total;
}

void choices_keep_best(choices *c, int count)
{
    if (count >= c->count)
        return;
    for (choice *item = c->items; item < c->items + c->count; item++) {
        item->rank = -item->logit;
        item->weight = 1;
    }
    keep_weight(c, count);
}

void choices_keep_typical(choices *c, float mass)
{
    if (mass >= 1)
        return;
    double total = weigh(c, largest_logit(c));

    /* Surprise less entropy is the mean logit less the token's own. */
    double mean = 0;
    for (int i = 0; i < c->count; i++)
        mean += c->items[i].weight / total * c->items[i].logit;
    for (int i = 0; i < c->count; i++)
        c->items[i].rank = (float)MIN(fabs(mean - c->items[i].logit), FLT_MAX);
    keep_weight(c, nextafter(mass * total, INFINITY));
}

float choices_floor(float largest, float min_p)
{
    return min_p > 0 ? MAX(largest + logf(MIN(min_p, 1)), -FLT_MAX) : -FLT_MAX;
}

/* Both filters keep the likeliest tokens, so the cheaper can go first, as long as top-p sees the whole sum. */
void choices_keep_likely(choices *c, float top_p, float min_p)
{
    float largest = largest_logit(c), least = choices_floor(largest, min_p);
    double total = top_p < 1 ? weigh(c, largest) + c->omitted_weight : 0;
    int kept = 0;
    for (int i = 0; i < c->count; i++)
        if (c->items[i].logit >= least)
            c->items[kept++] = c->items[i];
    c->count = kept;
    if (top_p < 1)
        keep_weight(c, top_p * total);
}

static const choice *best_choice(const choices *c)
{
    const choice *best = c->items;
    for (const choice *item = best + 1; item < c->items + c->count; item++)
        if (item->logit > best->logit || (item->logit == best->logit && item->id < best->id))
            best = item;
    return best;
}

int32_t choices_draw(const choices *c, float temperature, uint64_t key)
{
    const double ln2 = 0.6931471805599453;
    const choice *best = best_choice(c);
    if (temperature <= 0 || c->count == 1)
        return best->id;

    int32_t winner = best->id;
    double high_score = -INFINITY, coldness = 1.0 / temperature;
    for (const choice *item = c->items; item < c->items + c->count; item++) {
        uint64_t stream = key ^ (uint64_t)item->id * 0xd1342543de82ef95u;
        uint64_t bits = random_bits(&stream) | 1u << 11;
        double score = ((double)item->logit - best->logit) * coldness;

        /* With u = bits / 2^64 the noise is below -log(u). Most tokens cannot win, and are spared two logarithms. */
        if (score + (__builtin_clzll(bits) + 1) * ln2 < high_score)
            continue;
        score -= log(-log1p(-(double)(bits >> 11) * 0x1p-53));
        if (score > high_score) {
            high_score = score;
            winner = item->id;
        }
    }
    return winner;
}
