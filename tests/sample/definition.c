#include "definition.h"

#include <math.h>
#include <stdlib.h>

typedef struct entry {
    int id;
    double logit, order, chance;
} entry;

typedef struct list {
    entry items[LARGE];
    int count;
} list;

static int by_order(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return x->order != y->order ? (x->order > y->order) - (x->order < y->order) : x->id - y->id;
}

/* Sorts by falling logit, drops the banned, sets each chance, and returns the entropy. */
static double softmax(list *l)
{
    double sum = 0, entropy = 0;
    for (int i = 0; i < l->count; i++)
        l->items[i].order = -l->items[i].logit;
    qsort(l->items, (size_t)l->count, sizeof(entry), by_order);
    while (l->items[l->count - 1].logit == -INFINITY)
        l->count--;
    for (int i = 0; i < l->count; i++)
        sum += l->items[i].chance = exp(l->items[i].logit - l->items[0].logit);
    for (entry *e = l->items; e < l->items + l->count; e++) {
        e->chance /= sum;
        entropy -= e->chance > 0 ? e->chance * log(e->chance) : 0;
    }
    return entropy;
}

static void penalties(const situation *s, list *l)
{
    const hearth_sampling *set = s->settings;
    for (entry *e = l->items; e < l->items + l->count; e++) {
        int repeats = 0;
        for (int i = set->repeat_last_n < 0 ? 0 : MAX(s->count - set->repeat_last_n, 0); i < s->count; i++)
            repeats += s->history[i] == e->id;
        if (repeats)
            e->logit = (e->logit <= 0 ? e->logit * set->repeat_penalty : e->logit / set->repeat_penalty) -
                       repeats * (double)set->frequency_penalty - set->presence_penalty;
    }
}

/* Whether a breaker within the tokens from `first` to `last` ends inside the last. */
static bool ends_a_breaker(const situation *s, int first, int last)
{
    char text[128];
    size_t length = 0, last_start = 0;
    for (int i = first; i <= last; i++) {
        key_text piece = words_piece(s->words, s->history[i]);
        memcpy(text + length, piece.data, piece.length);
        last_start = length;
        length += piece.length;
    }
    for (int i = 0; i < s->settings->dry_breaker_count; i++) {
        size_t size = strlen(s->settings->dry_breakers[i]);
        for (size_t end = MAX(last_start + 1, size); end <= length; end++)
            if (memcmp(text + end - size, s->settings->dry_breakers[i], size) == 0)
                return true;
    }
    return false;
}

static void dry(const situation *s, list *l)
{
    const hearth_sampling *set = s->settings;
    int start = set->dry_last_n < 0 ? 0 : MAX(s->count - set->dry_last_n, 0), limit = 0;
    while (limit < s->count - start && !ends_a_breaker(s, MAX(s->count - limit - 9, 0), s->count - limit - 1))
        limit++;
    for (entry *e = l->items; e < l->items + l->count; e++) {
        int longest = -1;
        for (int at = start + 1; at < s->count; at++) {
            if (s->history[at] != e->id || ends_a_breaker(s, at, at))
                continue;
            int length = 0;
            while (length < MIN(limit, at - start) && s->history[at - 1 - length] == s->history[s->count - 1 - length])
                length++;
            longest = MAX(longest, length);
        }
        if (longest >= set->dry_allowed_length && set->dry_base >= 1)
            e->logit -= set->dry_multiplier * pow(set->dry_base, longest - set->dry_allowed_length);
    }
}

static void top_n_sigma(const situation *s, list *l)
{
    double mean = 0, variance = 0;
    for (int i = 0; i < l->count; i++)
        mean += l->items[i].logit / l->count;
    for (int i = 0; i < l->count; i++)
        variance += pow(l->items[i].logit - mean, 2) / l->count;
    double n = s->settings->top_n_sigma;
    while (n > 0 && l->items[l->count - 1].logit < l->items[0].logit - n * sqrt(variance))
        l->count--;
}

static void top_k(const situation *s, list *l)
{
    l->count = s->settings->top_k > 0 ? MIN(s->settings->top_k, l->count) : l->count;
}

static void keep_mass(const situation *s, list *l, double mass)
{
    int kept = 0;
    for (double sum = 0; kept < l->count && (kept < MAX(s->settings->min_keep, 1) || sum < mass || mass >= 1); kept++)
        sum += l->items[kept].chance;
    l->count = kept;
}

static void typical(const situation *s, list *l)
{
    double entropy = softmax(l);
    for (entry *e = l->items; e < l->items + l->count; e++)
        e->order = fabs(l->items[0].logit - e->logit - log(l->items[0].chance) - entropy);
    qsort(l->items, (size_t)l->count, sizeof(entry), by_order);
    keep_mass(s, l, s->settings->typical_p);
}

static void top_p(const situation *s, list *l)
{
    keep_mass(s, l, s->settings->top_p);
}

static void min_p(const situation *s, list *l)
{
    while (l->count > MAX(s->settings->min_keep, 1) &&
           l->items[l->count - 1].chance < l->items[0].chance * s->settings->min_p)
        l->count--;
}

static void xtc(const situation *s, list *l)
{
    int last = 0;
    while (last + 1 < l->count && l->items[last + 1].chance >= s->settings->xtc_threshold)
        last++;
    for (int i = 0; s->xtc_strikes && l->count - last >= s->settings->min_keep && i < last; i++)
        l->items[i].logit = -INFINITY;
}

static void temperature(const situation *s, list *l)
{
    const hearth_sampling *set = s->settings;
    double t = set->temperature, least = MAX(t - set->dynamic_range, 0), most = t + set->dynamic_range;
    if (set->dynamic_range > 0 && !set->mirostat && l->count > 1)
        t = least + (most - least) * pow(softmax(l) / log(l->count), set->dynamic_exponent);
    l->count = t > 0 ? l->count : 1;
    for (int i = 0; t > 0 && i < l->count; i++)
        l->items[i].logit /= t;
}

static void mirostat(const situation *s, list *l)
{
    double products = 0, squares = 0;
    for (int i = 0; i < MIN(100, l->count) - 1; i++) {
        products += log((i + 2.0) / (i + 1)) * (l->items[i].logit - l->items[i + 1].logit);
        squares += pow(log((i + 2.0) / (i + 1)), 2);
    }
    double zipf = products / squares;
    double k = pow((zipf - 1) * pow(2, s->mu) / (1 - pow(s->words->count, 1 - zipf)), 1 / zipf);
    while (l->count > 1 && (s->settings->mirostat == 1 ? l->count > k : -log2(l->items[l->count - 1].chance) > s->mu))
        l->count--;
}

static void adaptive_p(const situation *s, list *l)
{
    double target = fmin(fmax(2.0 * s->settings->adaptive_target - s->mean_chance, 0), 1);
    for (entry *e = l->items; e < l->items + l->count; e++) {
        double distance = fabs(e->chance - target) / 0.3;
        e->logit = 5 - 10 * distance * distance / (1 + distance);
    }
}

static void write_chances(const situation *s, list *l, double *chances)
{
    softmax(l);
    memset(chances, 0, (size_t)s->words->count * sizeof *chances);
    for (int i = 0; i < l->count; i++)
        chances[l->items[i].id] = l->items[i].chance;
}

void define_chances(const situation *s, double *chances, double *unshaped)
{
    static const struct {
        const char *name;
        void (*run)(const situation *s, list *l);
    } samplers[] = {{"penalties;", penalties}, {"dry;", dry},       {"top_n_sigma;", top_n_sigma},
                    {"top_k;", top_k},         {"typ_p;", typical}, {"top_p;", top_p},
                    {"min_p;", min_p},         {"xtc;", xtc},       {"temperature;", temperature},
                    {"mirostat;", mirostat}};
    static list l;
    const hearth_sampling *set = s->settings;
    for (l.count = 0; l.count < s->words->count; l.count++)
        l.items[l.count] = (entry){l.count, s->logits[l.count]};
    for (int i = 0; i < set->bias_count; i++)
        l.items[set->biases[i].token].logit += set->biases[i].bias;
    for (const char *name = set->mirostat ? "temperature;mirostat;" : set->order; *name; name = strchr(name, ';') + 1) {
        softmax(&l);
        for (size_t i = 0; i < COUNT_OF(samplers); i++)
            if (strncmp(name, samplers[i].name, strlen(samplers[i].name)) == 0)
                samplers[i].run(s, &l);
    }
    write_chances(s, &l, unshaped);
    if (!set->mirostat && strstr(set->order, "adaptive_p") && set->adaptive_target >= 0)
        adaptive_p(s, &l);
    write_chances(s, &l, chances);
}
