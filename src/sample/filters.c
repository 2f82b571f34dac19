#include "sample/filters.h"

#include "plan/pick.h"
#include "sample/cut.h"

#include <float.h>

static candidate earlier(candidate a, candidate b)
{
    return ranks_ahead(a, b) ? a : b;
}

/* The entries ahead of this are in, and so is every token that is ahead of them. */
static candidate first_mark(const choices *c)
{
    return earlier(c->unseen, c->doubt);
}

static int count_ahead(const choices *c, candidate mark)
{
    int count = 0;
    for (int i = 0; i < c->count; i++)
        count += c->logits[i] > -INFINITY && ranks_ahead(choice_at(c, i), mark);
    return count;
}

static int count_from(const choices *c, float least)
{
    return choices_share(c, c->logits, NULL, MAX(least, -FLT_MAX)).count;
}

static candidate cut_by_logit(choices *c, int count, double weight)
{
    return cut_find(c, (cut_goal){c->logits, choices_largest(c), count, weight});
}

void filter_top_k(choices *c, int k)
{
    if (!choices_are_exact(c) && count_ahead(c, first_mark(c)) < k) {
        c->doubt = first_mark(c);
    } else if (c->is_whole && k <= MIN(MAX_PICK, c->count)) {
        pick_best(c->logits, c->count, c->ranked, k);
        choices_load_some(c, c->ranked, k);
    } else {
        if (k < c->count)
            choices_keep(c, c->logits, cut_by_logit(c, k, 0));
        else
            choices_keep_from(c, -INFINITY);
        c->unseen = c->doubt = NO_MARK;
    }
}

/* The true sum is at least that of the entries that are surely in, so what this sum keeps, the true one keeps too. */
static void doubt_top_p(choices *c, float top_p, int min_keep)
{
    const double rounding_margin = 0.999;
    double sure_weight = 0;
    choices_weigh(c);
    for (int i = 0; i < c->count; i++)
        sure_weight += ranks_ahead(choice_at(c, i), c->doubt) ? c->weights[i] : 0;
    candidate last = cut_by_logit(c, min_keep, top_p * sure_weight * rounding_margin);
    c->doubt = first_mark(c);
    for (int i = 0; i < c->count; i++)
        if (ranks_ahead(last, (candidate){i, c->logits[i]}))
            c->doubt = earlier(c->doubt, choice_at(c, i));
}

static float min_p_floor(choices *c, float min_p)
{
    return choices_largest(c) + logf(MIN(min_p, 1));
}

void filter_top_p(choices *c, float top_p, int min_keep, float next_min_p)
{
    if (!choices_are_exact(c)) {
        doubt_top_p(c, top_p, min_keep);
        return;
    }
    double weight = top_p * choices_weigh(c);
    if (c->is_whole && next_min_p > 0) {
        share left = choices_share(c, c->logits, c->weights, min_p_floor(c, next_min_p));
        if (left.weight < weight && left.count >= min_keep)
            return;
    }
    choices_keep(c, c->logits, cut_by_logit(c, min_keep, weight));
}

bool filter_min_p(choices *c, float min_p, int min_keep)
{
    float least = min_p_floor(c, min_p);
    if (!choices_are_exact(c) && count_ahead(c, first_mark(c)) < MAX(min_keep, 1))
        return false;
    if (min_keep > 1 && count_from(c, least) < min_keep) {
        filter_top_k(c, min_keep);
        return true;
    }
    choices_keep_from(c, least);
    c->floor = least;
    c->unseen = c->unseen.logit < least ? NO_MARK : c->unseen;
    c->doubt = c->doubt.logit < least ? NO_MARK : c->doubt;
    return true;
}

WIDE static void key_by_nearness(choices *c, float largest, float mean_gap)
{
    float *keys = c->keys;
    const float *logits = c->logits;
    for (int i = 0, count = choices_padded(c); i < count; i++)
        keys[i] = -fabsf(logits[i] - largest - mean_gap);
}

/* Surprise less entropy is the mean logit less the token's own. */
void filter_typical(choices *c, float typical_p, int min_keep)
{
    double total = choices_weigh(c);
    key_by_nearness(c, c->largest, (float)choices_mean_gap(c, total));
    choices_keep(c, c->keys, cut_find(c, (cut_goal){c->keys, 0, min_keep, nextafter(typical_p * total, INFINITY)}));
}

void filter_top_n_sigma(choices *c, float n)
{
    float largest = choices_largest(c);
    spread rough = choices_spread(c, largest);
    spread centered = choices_spread(c, (float)(largest + rough.sum / rough.count));
    choices_keep_from(c, (float)MAX(largest - n * sqrt(centered.squares / centered.count), -LOGIT_LIMIT));
}

void filter_top_choices(choices *c, float threshold, int min_keep)
{
    float least_weight = (float)(threshold * choices_weigh(c));
    int found = choices_find(c, c->weights, least_weight, INFINITY, INT32_MAX), count = 0;
    candidate last = {-1, INFINITY};
    for (int i = 0; i < found; i++) {
        candidate next = {c->found[i], c->logits[c->found[i]]};
        count += next.logit > -INFINITY;
        last = next.logit > -INFINITY && ranks_ahead(last, next) ? next : last;
    }
    if (count < 2 || (min_keep > 1 && count_from(c, -INFINITY) - (count - 1) < min_keep))
        return;
    for (int i = 0; i < found; i++)
        if (c->found[i] != last.id)
            c->logits[c->found[i]] = -INFINITY;
    c->largest = NAN;
    choices_keep_from(c, -INFINITY);
}

/* Fits Zipf's law to the likeliest tokens, and gives the top-k at which the law expects a surprise of `mu`. */
static int mirostat_k(choices *c, float mu)
{
    enum { FITTED = 100 };
    int count = MIN(FITTED, c->count);
    pick_best(c->logits, c->count, c->ranked, count);
    double products = 0, squares = 0;
    for (int i = 1; i < count && c->ranked[i].logit > -INFINITY; i++) {
        double step = log((i + 1.0) / i);
        products += step * (c->ranked[i - 1].logit - c->ranked[i].logit);
        squares += step * step;
    }
    double exponent = products / squares, excess = exponent - 1;
    double k = pow(excess * exp2(mu) / (1 - pow(c->vocabulary, -excess)), 1 / exponent);
    return k >= 1 ? (int)MIN(k, c->vocabulary) : 1;
}

void filter_mirostat(choices *c, int version, float mu)
{
    if (version == 1) {
        filter_top_k(c, mirostat_k(c, mu));
        return;
    }
    double least_gap = log(choices_weigh(c)) - mu * log(2);
    if (least_gap > 0)
        filter_top_k(c, 1);
    else
        choices_keep_from(c, (float)MAX(c->largest + least_gap, -LOGIT_LIMIT));
}

WIDE double filter_toward_probability(choices *c, float target)
{
    const float width = 0.3f, sharpness = 10;
    double total = choices_weigh(c);
    float *logits = c->logits, per_weight = (float)(1 / total);
    const float *weights = c->weights;
    for (int i = 0, count = choices_padded(c); i < count; i++) {
        float distance = fabsf(weights[i] * per_weight - target) * (1 / width);
        float shaped = -sharpness * distance * distance / (1 + distance);
        logits[i] = logits[i] > -INFINITY ? shaped : -INFINITY;
    }
    c->largest = NAN;
    return total;
}

double filter_relative_entropy(choices *c)
{
    double total = choices_weigh(c), entropy = log(total) - choices_mean_gap(c, total);
    int count = count_from(c, -INFINITY);
    return count > 1 ? entropy / log(count) : 0;
}
