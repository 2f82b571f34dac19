#include "engine/stepper.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHARED_STEP_DIVISOR = 4, /* while replies stream, a step takes this much less of a prompt */
    LEAST_CHUNK_ROWS = 16,
};

typedef struct entry {
    task *work;
    int rows_left; /* before the step, and after it once rows have been added */
} entry;

struct stepper {
    workplace place;
    sequence_set *sequences;
    task_ended *ended;
    void *context;
    sampler_scratch *scratch;
    int32_t *token_room;
    uint64_t step_count;
    int entry_count;
    entry entries[]; /* those with rows in the batch, in its order */
};

stepper *stepper_open(const workplace *place, task_ended *ended, void *context, error *err)
{
    stepper *s = malloc(sizeof *s + (size_t)place->limits->sequences * sizeof(entry));
    if (s) {
        *s = (stepper){*place, runner_state(place->steps), ended, context};
        s->token_room = malloc((size_t)place->context * sizeof *s->token_room);
    }
    if (s && s->token_room ? (s->scratch = sampler_scratch_open(place->vocabulary, err)) != NULL : FAIL_NO_MEMORY(err))
        return s;
    stepper_close(s);
    return NULL;
}

void stepper_close(stepper *s)
{
    if (!s)
        return;
    sampler_scratch_close(s->scratch);
    free(s->token_room);
    free(s);
}

bool stepper_can_join(const stepper *s, const task *a, const task *b)
{
    for (int i = 0; i < s->place.adapter_count; i++)
        if (a->work->adapter_scales[i] != b->work->adapter_scales[i])
            return false;
    return true;
}

void stepper_attach(stepper *s, task *t)
{
    job *j = t->work;
    memory_wish wish = task_wish(t, s->token_room);
    if (j->sequence < 0)
        j->sequence = j->slot ? j->slot - 1 : memory_choose_sequence(s->place.conversations, &wish);
    int known = memory_attach(s->place.conversations, j->sequence, &wish);
    job_start(j, state_length(s->sequences, j->sequence), known);
    job_progress(j, state_length(s->sequences, j->sequence));
}

/* ---- The batch ---- */

static int add_rows(stepper *s, entry e, int room)
{
    const job *j = e.work->work;
    hearth_span rows = {.sequence = j->sequence, .count = MIN(e.rows_left, room)};
    rows.tokens = task_tokens(e.work, state_length(s->sequences, j->sequence), &rows.count);
    rows.count = memory_fit_rows(s->place.conversations, j->sequence, rows.count, &rows.tentative);
    e.rows_left -= rows.count;
    rows.wanted = !e.rows_left && !j->prompt_only;
    memory_before_run(s->place.conversations, j->sequence, rows.count);
    runner_add(s->place.steps, &rows);
    e.work->last_step = s->step_count;
    s->entries[s->entry_count++] = e;
    return rows.count;
}

static int fewest_rows_first(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return x->rows_left != y->rows_left ? x->rows_left - y->rows_left
                                        : x->work->work->sequence - y->work->work->sequence;
}

/* Tasks with other adapters take turns. A short prompt goes before a long one. */
static void build_batch(stepper *s, task *const *running, int count)
{
    const task *stalest = running[0];
    for (int i = 1; i < count; i++)
        if (running[i]->last_step < stalest->last_step)
            stalest = running[i];
    int joined = 0;
    for (task *const *t = running; t < running + count; t++)
        if (stepper_can_join(s, *t, stalest))
            s->entries[joined++] = (entry){*t, task_length(*t) - state_length(s->sequences, (*t)->work->sequence)};
    qsort(s->entries, (size_t)joined, sizeof *s->entries, fewest_rows_first);

    s->step_count++;
    s->entry_count = 0;
    int rows = s->place.limits->rows, room = rows;
    while (s->entry_count < joined && room && s->entries[s->entry_count].rows_left == 1)
        room -= add_rows(s, s->entries[s->entry_count], 1);
    if (s->entry_count || joined < count)
        room = MIN(room, MAX(rows / SHARED_STEP_DIVISOR, LEAST_CHUNK_ROWS));
    while (s->entry_count < joined && room)
        room -= add_rows(s, s->entries[s->entry_count], room);
    runner_use_scales(s->place.steps, stalest->work->adapter_scales);
}

static bool wants_logits(const entry *e)
{
    return !e->rows_left && !e->work->work->prompt_only;
}

/* The batch's `pick`. */
static int choose_pick(const stepper *s)
{
    int pick = 0;
    bool needs_all = false;
    for (const entry *e = s->entries; e < s->entries + s->entry_count; e++) {
        int needed = wants_logits(e) ? job_candidates_wanted(e->work->work) : 1;
        pick = MAX(pick, needed);
        needs_all |= needed == 0;
    }
    return needs_all ? 0 : pick;
}

/* ---- Its results ---- */

typedef struct wanted_row {
    runner *steps;
    int index;
    const float *logits; /* if the run brought them */
} wanted_row;

static const float *all_logits(void *context, error *err)
{
    const wanted_row *w = context;
    return w->logits ? w->logits : runner_logits(w->steps, w->index, err);
}

/* After a rewind or a shift the caches hold tokens that are gone. The last one runs again, for its logits. */
static void follow(stepper *s, task *t)
{
    int sequence = t->work->sequence, dropped = t->dropped;
    int kept = task_update(t, s->place.context);
    kept = MIN(kept, task_length(t) - 1);
    bool has_shifted = t->dropped != dropped;
    if (!has_shifted &&
        (kept >= state_length(s->sequences, sequence) || memory_rewind(s->place.conversations, sequence, kept)))
        return;
    memory_detach(s->place.conversations, sequence, has_shifted);
    stepper_attach(s, t);
}

static void take_token(stepper *s, task *t, const results *out, int pick, int wanted)
{
    wanted_row w = {s->place.steps, wanted,
                    pick ? NULL : out->outputs[0] + (size_t)wanted * (size_t)s->place.vocabulary};
    row_logits logits = {pick ? out->candidates + (size_t)wanted * (size_t)pick : NULL, pick, all_logits, &w};
    error why;
    hearth_finish finish = job_take(t->work, &logits, s->scratch, &why);
    if (finish == HEARTH_RUNNING)
        follow(s, t);
    else
        s->ended(s->context, t, finish, &why);
}

void stepper_run(stepper *s, task *const *running, int count)
{
    build_batch(s, running, count);
    int pick = choose_pick(s), wanted = 0;
    error why;
    results out;
    bool ran = runner_run(s->place.steps, pick, NULL, &out, &why);
    for (const entry *e = s->entries; e < s->entries + s->entry_count; e++) {
        job *j = e->work->work;
        if (!ran) {
            s->ended(s->context, e->work, HEARTH_FINISH_FAILED, &why);
            continue;
        }
        memory_after_run(s->place.conversations, j->sequence);
        job_progress(j, state_length(s->sequences, j->sequence));
        if (wants_logits(e))
            take_token(s, e->work, &out, pick, wanted++);
        else if (!e->rows_left)
            s->ended(s->context, e->work, HEARTH_FINISH_LIMIT, NULL);
    }
}
