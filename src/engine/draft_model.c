#include "engine/draft_model.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdlib.h>

enum { ENDLESS_BACKLOG = 1 << 24 };

typedef struct reader {
    bool is_attached;
    bool has_given_up; /* on this task */
    int confirmed;     /* the rows after these are drafts */
} reader;

struct draft_model {
    draft_model_setup setup;
    sequence_set *sequences;
    bool is_recurrent;
    int32_t *token_room;
    reader readers[];
};

draft_model *draft_model_open(const draft_model_setup *setup, error *err)
{
    const placement *where = setup->where;
    draft_model *d = calloc(1, sizeof *d + (size_t)where->limits.sequences * sizeof(reader));
    if (d) {
        *d = (draft_model){*setup, runner_state(setup->steps)};
        d->token_room = malloc((size_t)where->context * sizeof *d->token_room);
        for (int i = 0; i < where->whole->cache_count; i++)
            d->is_recurrent |= cache_is_recurrent(where->whole->caches[i]);
    }
    if (d && d->token_room)
        return d;
    error_set(err, HEARTH_NO_MEMORY, "out of memory");
    draft_model_close(d);
    return NULL;
}

void draft_model_close(draft_model *d)
{
    if (!d)
        return;
    free(d->token_room);
    free(d);
}

int draft_model_backlog(draft_model *d, const task *t)
{
    int sequence = t->work->sequence;
    reader *r = &d->readers[sequence];
    if (r->has_given_up)
        return ENDLESS_BACKLOG;
    if (!r->is_attached) {
        memory_wish wish = task_wish(t, d->token_room);
        memory_attach(d->setup.conversations, sequence, &wish);
        *r = (reader){.is_attached = true, .confirmed = state_length(d->sequences, sequence)};
    }
    return task_length(t) - 1 - r->confirmed;
}

void draft_model_release(draft_model *d, int sequence)
{
    reader *r = &d->readers[sequence];
    if (r->is_attached) {
        state_rollback(d->sequences, sequence, r->confirmed);
        memory_detach(d->setup.conversations, sequence, true);
    }
    *r = (reader){0};
}

void draft_model_settle(draft_model *d, const task *t, int unchanged)
{
    int sequence = t->work->sequence;
    reader *r = &d->readers[sequence];
    if (!r->is_attached)
        return;
    if (unchanged < r->confirmed) {
        draft_model_release(d, sequence);
        return;
    }
    int most = MIN(state_length(d->sequences, sequence), task_length(t) - 1);
    const int32_t *held = state_tokens(d->sequences, sequence);
    while (r->confirmed < most && held[r->confirmed] == *task_tokens(t, r->confirmed, &(int){1}))
        r->confirmed++;
    state_rollback(d->sequences, sequence, r->confirmed);
}

/* ---- One run ---- */

static hearth_span unread_rows(const draft_model *d, const task *t, int room)
{
    int sequence = t->work->sequence, length = d->readers[sequence].confirmed;
    hearth_span rows = {.sequence = sequence, .count = MIN(task_length(t) - length, room)};
    rows.tokens = task_tokens(t, length, &rows.count);
    rows.count = memory_fit_rows(d->setup.conversations, sequence, rows.count, &rows.tentative);
    rows.wanted = length + rows.count == task_length(t);
    return rows;
}

/* A recurrent state goes back only into its last span, so that span holds the whole draft each time. */
static hearth_span drafted_rows(draft_model *d, int sequence, const offer *o)
{
    int first = d->is_recurrent ? 0 : o->count - 1;
    state_rollback(d->sequences, sequence, d->readers[sequence].confirmed + first);
    return (hearth_span){sequence, o->tokens + first, o->count - first, 1, o->count - first};
}

static bool can_read(const draft_model *d, const hearth_span *rows)
{
    for (int i = 0; i < rows->count; i++)
        if (rows->tokens[i] >= d->setup.vocabulary)
            return false;
    return true;
}

/* Returns how many rows it has added to the batch. */
static int add_rows(draft_model *d, const task *t, offer *o, int room)
{
    reader *r = &d->readers[t->work->sequence];
    o->is_growing &= !r->has_given_up;
    if (!o->is_growing)
        return 0;
    hearth_span rows = o->count ? drafted_rows(d, t->work->sequence, o) : unread_rows(d, t, room);
    r->has_given_up = !can_read(d, &rows);
    bool runs = !r->has_given_up && rows.count <= room;
    o->is_growing = runs && rows.wanted;
    if (!runs)
        return 0;
    memory_before_run(d->setup.conversations, rows.sequence, rows.count);
    runner_add(d->setup.steps, &rows);
    return rows.count;
}

static void give_up(draft_model *d, int sequence, offer *o, const error *why)
{
    log_line(LOG_NOTICE, "the reply goes on without the draft model: %s", why->message);
    memory_detach(d->setup.conversations, sequence, false);
    d->readers[sequence] = (reader){.has_given_up = true};
    o->is_growing = false;
}

draft_run draft_model_extend(draft_model *d, const draft_chooser *chooser, task *const *tasks, offer *offers, int count)
{
    int added[MAX_DRAFT], pick = MIN(DRAFT_CANDIDATES, d->setup.vocabulary);
    draft_run run = {0};
    for (int i = 0; i < count; i++)
        run.rows += added[i] =
            add_rows(d, tasks[i], &offers[i], (d->setup.where->limits.rows - run.rows) / (count - i));
    if (!run.rows)
        return run;
    error why;
    results out;
    int64_t start_us = clock_us();
    bool ran = runner_run(d->setup.steps, pick, NULL, &out, &why);
    run.us = (double)(clock_us() - start_us);
    for (size_t i = 0, wanted = 0; i < (size_t)count; i++) {
        int sequence = tasks[i]->work->sequence;
        if (added[i] && !ran) {
            give_up(d, sequence, &offers[i], &why);
        } else if (added[i] && !offers[i].count) {
            d->readers[sequence].confirmed += added[i];
            memory_after_run(d->setup.conversations, sequence);
        }
        if (offers[i].is_growing)
            draft_choose(chooser, tasks[i]->work, &offers[i], out.candidates + wanted++ * (size_t)pick, pick);
    }
    return run;
}
