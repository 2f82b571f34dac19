/* Checks and adds the steps of models with several residual streams, and their n-gram embeddings. */
#include "plan/draft.h"

#include <math.h>

static bool check_streams(plan_builder *b, value in, int streams)
{
    return check_value(b, "the streams", in) && check_range(b, "the number of streams", streams, 1, MAX_STREAMS) &&
           check_that(b, in.width % streams == 0, "%d values do not make %d equal streams", in.width, streams);
}

static bool check_only_logits(plan_builder *b, const stream_mix *mix)
{
    return check_that(b, !mix->scales && !mix->biases && mix->epsilon == 0, "it has no use for scales and biases");
}

/* With its first run, or with all three. */
static bool check_mix(plan_builder *b, const stream_mix *mix, int streams, bool whole)
{
    int width = whole ? streams * (streams + 2) : streams;
    return check_width(b, "the mix", mix->logits, width) &&
           check_floats(b, "the mix's scales", mix->scales, whole ? 3 : 1, 1) &&
           check_floats(b, "the mix's biases", mix->biases, width, 1) &&
           check_that(b, isfinite(mix->epsilon) && mix->epsilon >= 0, "the mix's epsilon is %g", mix->epsilon);
}

static bool check_merging(plan_builder *b, const merge_step *m)
{
    if (m->gates)
        return check_value(b, "the gates' input", m->mix.logits) && check_only_logits(b, &m->mix) &&
               check_matrices(b, "the gates", m->gates, m->mix.logits.width, m->in.width, 1);
    return m->mix.logits.id ? check_mix(b, &m->mix, m->streams, m->mix.logits.width > m->streams)
                            : check_only_logits(b, &m->mix);
}

value plan_merge(plan_builder *b, const merge_step *args)
{
    step s = {.kind = STEP_MERGE, .merge = *args};
    bool valid = draft_begin(b, "merge") && check_streams(b, args->in, args->streams) && check_merging(b, args);
    return valid ? draft_add_step(b, &s, args->in.width / args->streams) : (value){0};
}

static bool check_spreading(plan_builder *b, const spread_step *p)
{
    const stream_mix *mix = &p->mix;
    if (!mix->logits.id)
        return check_only_logits(b, mix);
    if (!check_that(b, p->update.id && p->in[0].id, "a mix takes streams and an update"))
        return false;
    if (mix->logits.width > p->streams)
        return check_mix(b, mix, p->streams, true) && check_range(b, "the number of rounds", p->rounds, 1, 1000);
    return check_width(b, "the mix", mix->logits, p->streams) && check_only_logits(b, mix);
}

value plan_spread(plan_builder *b, const spread_step *args)
{
    step s = {.kind = STEP_SPREAD, .spread = *args};
    value first = args->in[0].id ? args->in[0] : args->update;
    bool valid = draft_begin(b, "spread") && check_range(b, "the number of streams", args->streams, 1, MAX_STREAMS) &&
                 check_value(b, "the update", first) &&
                 (!args->update.id || check_width(b, "the update", args->update, first.width));
    for (int i = 0; valid && i < MAX_STREAMS; i++)
        valid = i < args->streams && args->in[0].id ? check_width(b, "a stream", args->in[i], first.width)
                                                    : check_that(b, !args->in[i].id, "it has no use for stream %d", i);
    if (!valid)
        return (value){0};
    int width = args->streams * first.width;
    valid = check_spreading(b, args) && check_norm(b, args->norm, width, GAIN_EQUALS);
    return valid ? draft_add_step(b, &s, args->norm.epsilon != 0 ? 2 * width : width) : (value){0};
}

static bool check_table(plan_builder *b, const lookup_step *l, int lookups)
{
    if (!l->table || !l->firsts || !l->counts)
        return check_that(b, false, "the table is missing");
    weight line = *l->table; /* the table has more lines and more types than any matrix may */
    line.outputs = 1;
    const quant_info *type = quant_describe(line.type);
    if (type && line.type >= QUANT_EXL3R_M1 && line.inputs % type->block_values == 0)
        line.type = QUANT_F32;
    bool valid = check_matrices(b, "the table", &line, line.inputs, 1, 1) && check_no_trellis(b, "a table", &line) &&
                 (!l->bias || check_floats(b, "the table's bias", l->bias, line.inputs, lookups));
    for (int j = 0; valid && j < lookups; j++)
        valid = check_that(b, l->firsts[j] >= 0 && l->counts[j] > 0 && l->counts[j] <= l->table->outputs - l->firsts[j],
                           "tensor %s has %d lines, so not %d from line %d", line.name, l->table->outputs,
                           (int)l->counts[j], (int)l->firsts[j]);
    return valid;
}

value plan_lookup(plan_builder *b, const lookup_step *args)
{
    step s = {.kind = STEP_LOOKUP, .lookup = *args};
    const cache *ring = args->ring;
    if (!draft_begin(b, "lookup") || !claim_cache(b, ring, CACHE_RING, true) ||
        !check_range(b, "the ring's channels", ring->channels, 1, 1) ||
        !check_range(b, "the length of an n-gram", ring->taps, 2, MAX_NGRAM) ||
        !check_range(b, "the number of heads", args->heads, 1, MAX_LOOKUPS / (ring->taps - 1)) ||
        !check_range(b, "the boundary token", args->boundary, 0, MAX_WIDTH))
        return (value){0};
    int lookups = args->heads * (ring->taps - 1);
    return check_table(b, args, lookups) ? draft_add_step(b, &s, (int64_t)lookups * args->table->inputs) : (value){0};
}

value plan_inject(plan_builder *b, const inject_step *args)
{
    step s = {.kind = STEP_INJECT, .inject = *args};
    const inject_step *j = args;
    if (!draft_begin(b, "inject") || !claim_cache(b, j->ring, CACHE_RING, true) ||
        !check_value(b, "the update", j->update) || !check_weight(b, "the convolution", j->taps))
        return (value){0};
    int width = j->ring->channels, taps = j->taps->inputs;
    bool valid = check_width(b, "the streams", j->in, width) && check_width(b, "the keys", j->keys, width) &&
                 check_streams(b, j->in, width / j->update.width) &&
                 check_width(b, "the update", j->update, width / (width / j->update.width)) &&
                 check_range(b, "the length of the convolution", taps, 1, MAX_TAPS) &&
                 check_floats(b, "the convolution", j->taps, taps, width) &&
                 check_range(b, "the dilation", j->dilation, 1, MAX_RING_TAPS) &&
                 check_that(b, j->ring->taps == (taps - 1) * j->dilation + 1, "its ring has the wrong length") &&
                 check_norm(b, j->in_norm, width, GAIN_EQUALS) && check_norm(b, j->key_norm, width, GAIN_EQUALS) &&
                 check_norm(b, j->update_norm, width, GAIN_EQUALS);
    return valid ? draft_add_step(b, &s, width) : (value){0};
}
