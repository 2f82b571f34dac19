/* hearth_embed. It runs on the caller's thread, on sequence 0; callers take turns by pausing the scheduler. */
#include "base/log.h"
#include "engine/engine.h"
#include "engine/sized.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const pooling_names[POOLING_COUNT] = {"none", "mean", "cls", "last"};

static bool parse_pooling(const char *name, pooling *kind, error *err)
{
    for (*kind = 0; *kind < POOLING_COUNT; ++*kind)
        if (strcmp(name, pooling_names[*kind]) == 0)
            return true;
    return FAIL(err, HEARTH_UNSUPPORTED, "the pooling \"%.40s\" is none of none, mean, cls and last", name);
}

static bool read_pooling(const hearth_model *m, pooling *kind, error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%s.pooling_type", m->network->architecture);
    const source_key *key = source_find_key(m->file, name);
    int64_t number = POOLING_LAST;
    if (key && !key_integer(key, 0, &number))
        return FAIL(err, HEARTH_INVALID, "key %s is not a whole number", name);
    if (number < 0 || number >= POOLING_COUNT)
        return FAIL(err, HEARTH_UNSUPPORTED, "key %s is %lld, but Hearth pools by none, mean, cls and last (0 to 3)",
                    name, (long long)number);
    *kind = (pooling)number;
    return true;
}

bool engine_choose_pooling(hearth_model *m, const hearth_options *o, error *err)
{
    if (o->pooling && !parse_pooling(o->pooling, &m->pooling, err))
        return false;
    if (!o->embeddings) {
        if (o->pooling)
            log_line(LOG_NOTICE, "--pooling has no effect without --embeddings");
        return true;
    }
    if (!o->pooling && !read_pooling(m, &m->pooling, err))
        return false;
    m->info.pooling = pooling_names[m->pooling];
    return true;
}

static bool check_input(const hearth_model *m, const hearth_embed_options *o, error *err)
{
    if (!m->info.pooling)
        return FAIL(err, HEARTH_UNSUPPORTED, "the model was not opened for embeddings; see --embeddings");
    if (!o->tokens || !o->token_count)
        return FAIL(err, HEARTH_INVALID, "the input has no tokens");
    if (o->token_count > (size_t)m->info.context)
        return FAIL(err, HEARTH_TOO_LONG, "input (%zu tokens) exceeds the available context size (%d tokens)",
                    o->token_count, m->info.context);
    return engine_check_tokens(m, o->tokens, (int)o->token_count, err);
}

typedef struct embedding {
    pooling kind;
    size_t width;
    int count;    /* of the tokens that are run */
    float *lines; /* the result */
    double *sums; /* for the mean */
} embedding;

/* `states` has the wanted rows of a span whose first row is token `first`. */
static bool take_states(embedding *e, const float *states, int first, int wanted, error *err)
{
    size_t values = (size_t)wanted * e->width;
    for (size_t i = 0; i < values; i++)
        if (!isfinite(states[i]))
            return FAIL(err, HEARTH_INVALID, "the model's embeddings are not finite: its weights may be damaged");
    if (e->kind != POOLING_MEAN) {
        memcpy(e->lines + (e->kind == POOLING_NONE ? (size_t)first * e->width : 0), states, values * sizeof *states);
        return true;
    }
    for (const float *state = states; state < states + values; state += e->width)
        for (size_t i = 0; i < e->width; i++)
            e->sums[i] += state[i];
    for (size_t i = 0; i < e->width; i++)
        e->lines[i] = (float)(e->sums[i] / (first + wanted));
    return true;
}

static bool run_chunks(hearth_model *m, const hearth_embed_options *o, embedding *e, error *err)
{
    bool wants_all = e->kind == POOLING_NONE || e->kind == POOLING_MEAN;
    for (int first = 0; first < e->count; first += m->info.batch_rows) {
        if (o->is_cancelled && o->is_cancelled(o->context))
            return FAIL(err, HEARTH_INVALID, "the embedding was cancelled");
        hearth_span chunk = {.tokens = o->tokens + first, .count = MIN(e->count - first, m->info.batch_rows)};
        chunk.wanted = wants_all ? chunk.count : first + chunk.count == e->count;
        runner_add(m->steps, &chunk);
        results out;
        if (!runner_run(m->steps, 0, NULL, &out, err) ||
            (chunk.wanted && !take_states(e, out.outputs[0], first, chunk.wanted, err)))
            return false;
    }
    return true;
}

float *hearth_embed(hearth_model *m, const hearth_embed_options *options, hearth_error *err)
{
    hearth_embed_options known = {0};
    if (!engine_has_weights(m, err) || !sized_copy(&known, sizeof known, options, err) || !check_input(m, &known, err))
        return NULL;

    embedding e = {.kind = m->pooling, .width = (size_t)m->info.width};
    e.count = e.kind == POOLING_CLS ? 1 : (int)known.token_count; /* the first token sees no other */
    e.lines = calloc(e.kind == POOLING_NONE ? known.token_count : 1, e.width * sizeof *e.lines);
    e.sums = calloc(e.width, sizeof *e.sums);
    bool done = (e.lines && e.sums) || FAIL_NO_MEMORY(err);
    if (done) {
        scheduler_pause(m->requests);
        done = run_chunks(m, &known, &e, err);
        state_rollback(runner_state(m->steps), 0, 0);
        scheduler_resume(m->requests);
    }
    free(e.sums);
    if (done)
        return e.lines;
    free(e.lines);
    return NULL;
}
