#include "sample/dry.h"

#include "base/bytes.h"
#include "sample/matcher.h"

#include <float.h>
#include <stdlib.h>

enum { LONGEST_GRAM = 8, MOST_BUCKET_BITS = 17 };

/* What is known of one token of the history. */
typedef struct trace {
    int32_t previous; /* the last position whose preceding gram fell in the same bucket, or 0 */
    int32_t unbroken; /* how many tokens follow the last breaker, this one included */
    matcher_state breaker_state;
    bool holds_breaker;
} trace;

struct dry {
    const word_list *words;
    float multiplier, base;
    int allowed, window, first;
    int gram;    /* how many of the last tokens a place must share to be looked at */
    int longest; /* a longer run costs no more */
    matcher *breakers;
    bytes traces;     /* from `first` on */
    int32_t *buckets; /* the last position for each */
    int bucket_bits;

    amounts penalties;
    int32_t *penalized;
    int penalized_count;
};

static bool prepare(dry *d, const hearth_sampling *settings, error *err)
{
    double most_exponent = d->base > 1 ? floor(log(FLT_MAX) / log((double)d->base)) : 0;
    d->longest = (int)MIN(d->allowed + most_exponent, d->window);
    d->gram = MIN(d->allowed, LONGEST_GRAM);
    for (d->bucket_bits = 1; d->bucket_bits < MOST_BUCKET_BITS && 1 << d->bucket_bits < d->window;)
        d->bucket_bits++;
    d->buckets = calloc((size_t)1 << d->bucket_bits, sizeof *d->buckets);
    d->penalized = malloc((size_t)MIN(d->window, DRY_MOST_WORK) * sizeof *d->penalized);
    if (!d->buckets || !d->penalized)
        return FAIL_NO_MEMORY(err);
    d->breakers = matcher_open(
        (matcher_texts){"dry_sequence_breakers", settings->dry_breakers, settings->dry_breaker_count}, err);
    return d->breakers && amounts_open(&d->penalties, d->words->count, err);
}

dry *dry_open(const hearth_sampling *settings, const word_list *w, int window, int first, error *err)
{
    dry *d = malloc(sizeof *d);
    if (d)
        *d = (dry){w, settings->dry_multiplier, settings->dry_base, settings->dry_allowed_length, window, first};
    if (d ? prepare(d, settings, err) : FAIL_NO_MEMORY(err))
        return d;
    dry_close(d);
    return NULL;
}

void dry_close(dry *d)
{
    if (!d)
        return;
    matcher_close(d->breakers);
    bytes_free(&d->traces);
    amounts_close(&d->penalties);
    free(d->buckets);
    free(d->penalized);
    free(d);
}

static const trace *trace_at(const dry *d, int position)
{
    return (const trace *)(const void *)d->traces.data + (position - d->first);
}

/* For the gram before a position; NULL if there is none. */
static int32_t *bucket_before(const dry *d, const int32_t *tokens, int position)
{
    if (position - d->first < d->gram)
        return NULL;
    uint64_t hash = 0;
    for (int i = position - d->gram; i < position; i++)
        hash = (hash + (uint64_t)tokens[i] + 1) * 0x9e3779b97f4a7c15u;
    return &d->buckets[hash >> (64 - d->bucket_bits)];
}

bool dry_add(dry *d, const int32_t *tokens, int position, error *err)
{
    trace t = position > d->first ? *trace_at(d, position - 1) : (trace){0};
    key_text piece = words_piece(d->words, tokens[position]);
    bool continues = t.breaker_state != 0;
    bool breaks = matcher_feed(d->breakers, &t.breaker_state, piece.data, piece.length).text != NULL;
    t.holds_breaker =
        breaks && (!continues || matcher_feed(d->breakers, &(matcher_state){0}, piece.data, piece.length).text);
    t.unbroken = breaks ? 0 : t.unbroken + 1;
    int32_t *bucket = bucket_before(d, tokens, position);
    t.previous = bucket ? *bucket : 0;
    bytes_append(&d->traces, &t, sizeof t);
    if (d->traces.failed)
        return FAIL_NO_MEMORY(err);
    if (bucket)
        *bucket = position;
    return true;
}

void dry_remove(dry *d, const int32_t *tokens, int position)
{
    int32_t *bucket = bucket_before(d, tokens, position);
    if (bucket)
        *bucket = trace_at(d, position)->previous;
    bytes_truncate(&d->traces, d->traces.length - sizeof(trace));
}

/* Leaves in `penalties`, for each token, 1 + the longest run that it would carry on. */
static void measure_runs(dry *d, const int32_t *tokens, int count, int position)
{
    int start = MAX(count - d->window, 0), limit = MIN(trace_at(d, count - 1)->unbroken, d->longest);
    for (int work = 0; limit >= d->allowed && position > start && work < DRY_MOST_WORK; work++) {
        const trace *t = trace_at(d, position);
        const int32_t *then = tokens + position, *now = tokens + count;
        bool is_text = *then >= 0;
        int known = is_text ? (int)d->penalties.values[*then] : 0, needed = MAX(known, d->allowed);
        int most = MIN(limit, position - start), length = 0;
        position = t->previous;
        if (!is_text || t->holds_breaker || needed > most || (needed && then[-needed] != now[-needed]))
            continue;
        for (most = MIN(most, DRY_MOST_WORK); length < most && then[-1 - length] == now[-1 - length];)
            length++;
        work += length;
        if (length < needed)
            continue;
        if (!known)
            d->penalized[d->penalized_count++] = *then;
        amounts_set(&d->penalties, *then, (float)(length + 1));
    }
}

const amounts *dry_penalties(dry *d, const int32_t *tokens, int count)
{
    while (d->penalized_count)
        amounts_set(&d->penalties, d->penalized[--d->penalized_count], 0);
    const int32_t *bucket = bucket_before(d, tokens, count);
    if (bucket)
        measure_runs(d, tokens, count, *bucket);
    for (const int32_t *token = d->penalized; token < d->penalized + d->penalized_count; token++) {
        int excess = (int)d->penalties.values[*token] - 1 - d->allowed;
        double cost = d->multiplier * (excess ? pow(d->base, excess) : 1);
        amounts_set(&d->penalties, *token, (float)MIN(MAX(-cost, -LOGIT_LIMIT), LOGIT_LIMIT));
    }
    return &d->penalties;
}
