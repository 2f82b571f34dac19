#include "engine/drafting.h"

#include "base/log.h"
#include "draft/ngram.h"
#include "draft/store.h"
#include "state/image_token.h"

#include <stdlib.h>

enum {
    USUAL_REPLY_TOKENS = 256,
    LEAST_SAVED_ROUNDS = 32, /* fewer are not worth a file */
    ROUNDS_BETWEEN_SAVES = 2048,
};

typedef struct repeats {
    ngram_index index;
    leaning leaning;
} repeats;

struct drafting {
    drafting_setup setup;
    tuner tuner;
    draft_chooser chooser;
    int unsaved_rounds;
    task *const *tasks; /* of the round in progress */
    int count;
    uint64_t misses_before; /* its step */
    offer offers[MAX_DRAFT];
    repeats replies[]; /* for each sequence */
};

static bool has_network(const drafting *d)
{
    return d->setup.model || d->setup.block.steps;
}

drafting *drafting_open(const drafting_setup *setup, error *err)
{
    drafting *d = calloc(1, sizeof *d + (size_t)setup->sequences * sizeof(repeats));
    if (!d) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    d->setup = *setup;
    tuner_start(&d->tuner, setup->lengths);
    d->chooser = (draft_chooser){setup->vocabulary, setup->least_probability};
    bool is_ready = !setup->store ||
                    store_load(setup->store, setup->subject, &d->tuner, setup->store_is_named ? err : NULL) ||
                    !setup->store_is_named;
    if (is_ready && (!has_network(d) || (d->chooser.scratch = sampler_scratch_open(setup->vocabulary, err))))
        return d;
    free(d);
    return NULL;
}

static void save(drafting *d)
{
    error why;
    d->unsaved_rounds = 0;
    if (!d->setup.store || store_save(d->setup.store, d->setup.subject, &d->tuner, &why))
        return;
    log_line(d->setup.store_is_named ? LOG_NOTICE : LOG_DEBUG, "the estimates for drafts are not kept: %s",
             why.message);
    d->setup.store = NULL;
}

void drafting_close(drafting *d)
{
    if (!d)
        return;
    if (d->unsaved_rounds >= LEAST_SAVED_ROUNDS)
        save(d);
    sampler_scratch_close(d->chooser.scratch);
    free(d);
}

/* A reply that reaches its limit ends with a step of one row, so its last checkpoint is at its very end. */
static int room_for(const drafting *d, const task *t, int count, int *spare_pages)
{
    const job *j = t->work;
    int length = task_length(t), pages = state_pages_for(length);
    int room = MIN(d->setup.lengths.most, MIN(d->setup.rows - count, d->setup.context - length));
    if (j->max_tokens)
        room = MIN(room, MAX(j->max_tokens - (j->count - j->prompt_count) - 2, 0));
    if (*spare_pages <= 0)
        room = MIN(room, pages * PAGE_CELLS - length);
    *spare_pages -= state_pages_for(length + room) - pages;
    return room;
}

static void begin_offer(drafting *d, const task *t, offer *o)
{
    const job *j = t->work;
    ngram_index *index = &d->replies[j->sequence].index;
    if (d->setup.uses_ngrams && !index->count)
        ngram_follow(index, j->tokens, j->count, 0);
    if (index->match) {
        ngram_guess(index, j->tokens, o->tokens, o->room);
        while (o->count < o->room && !is_image_token(o->tokens[o->count]))
            o->count++;
        o->match = o->count || !o->room ? index->match : 0;
        o->leaning = d->replies[j->sequence].leaning;
    }
    int written = j->count - j->prompt_count;
    o->horizon = MAX(written, USUAL_REPLY_TOKENS);
    if (j->max_tokens)
        o->horizon = MIN(o->horizon, j->max_tokens - written);
    o->backlog = d->setup.model ? draft_model_backlog(d->setup.model, t) : 0;
}

static draft_run extend(void *context)
{
    drafting *d = context;
    return d->setup.model ? draft_model_extend(d->setup.model, &d->chooser, d->tasks, d->offers, d->count)
                          : draft_block_extend(&d->setup.block, &d->chooser, d->tasks, d->offers, d->count);
}

static uint64_t all_misses(const drafting *d)
{
    uint64_t misses = 0;
    for (int i = 0; i < MAX_STAGES; i++)
        misses += d->setup.tiers[i] ? tiers_misses(d->setup.tiers[i]) : 0;
    return misses;
}

const offer *drafting_propose(drafting *d, task *const *tasks, int count, int spare_pages)
{
    if (count >= d->setup.rows)
        return NULL;
    d->tasks = tasks;
    d->count = count;
    draft_round round = {d->offers, count, d->setup.rows, .extend = has_network(d) ? extend : NULL, .context = d};
    for (int i = 0; i < count; i++) {
        d->offers[i] = (offer){.room = room_for(d, tasks[i], count, &spare_pages)};
        begin_offer(d, tasks[i], &d->offers[i]);
        round.depth = MAX(round.depth, task_length(tasks[i]));
    }
    tuner_plan(&d->tuner, &round);
    if (d->setup.block.steps)
        draft_block_withdraw(&d->setup.block, tasks, count);
    d->misses_before = all_misses(d);
    return d->offers;
}

void drafting_time(drafting *d, int rows, double us)
{
    tuner_learn_step(&d->tuner, (step_timing){rows, (int)(all_misses(d) - d->misses_before), us});
    if (++d->unsaved_rounds == ROUNDS_BETWEEN_SAVES)
        save(d);
}

void drafting_follow(drafting *d, const job *j, const offer *o, int position)
{
    ngram_index *index = &d->replies[j->sequence].index;
    leaning *reply = &d->replies[j->sequence].leaning;
    if (j->count == j->unchanged + 1) {
        int32_t token = j->tokens[j->unchanged];
        if (index->match)
            odds_learn_match(&d->tuner.odds, reply, index->match, j->tokens[index->source] == token);
        if (o && !o->match && position < o->count)
            odds_learn_token(&d->tuner.odds, position, o->confidences[position], o->tokens[position] == token);
    }
    if (index->count)
        ngram_follow(index, j->tokens, j->count, j->unchanged);
}

void drafting_settle(drafting *d, const task *t, int unchanged)
{
    if (d->setup.model)
        draft_model_settle(d->setup.model, t, unchanged);
}

void drafting_release(drafting *d, int sequence)
{
    ngram_free(&d->replies[sequence].index);
    d->replies[sequence].leaning = (leaning){0};
    if (d->setup.model)
        draft_model_release(d->setup.model, sequence);
}
