#include "engine/stepper.h"

#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHARED_STEP_DIVISOR = 4, /* while replies stream, a step takes this much less of a prompt */
    LEAST_CHUNK_ROWS = 16,
    MOST_UNSETTLED_ROWS = 8, /* that a checkpoint may lag behind a conversation, as after a prompt */
};

typedef struct entry {
    task *work;
    int rows_left;      /* before the step, and after it once rows have been added */
    const offer *draft; /* or NULL */
    hearth_finish finish;
    error why;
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
    t->goal = wish.count;
    job_start(j, state_length(s->sequences, j->sequence), known);
    job_progress(j, state_length(s->sequences, j->sequence));
}

/* A checkpoint lies before the tentative rows, which the next turn would read again. One more row settles them. */
static void settle_drafts(stepper *s, const task *t)
{
    int sequence = t->work->sequence, length = state_length(s->sequences, sequence);
    int pages = state_pages_for(length + 1) - state_pages_for(length);
    if (!s->place.has_checkpoints || length <= t->goal || length >= MIN(task_length(t), s->place.context) ||
        length - state_settled(s->sequences, sequence) < MOST_UNSETTLED_ROWS || pages > state_spare_pages(s->sequences))
        return;
    hearth_span rows = {.sequence = sequence, .count = 1};
    rows.tokens = task_tokens(t, length, &rows.count);
    memory_before_run(s->place.conversations, sequence, 1);
    runner_add(s->place.steps, &rows);
    runner_use_scales(s->place.steps, t->work->adapter_scales);
    if (runner_run(s->place.steps, 0, NULL, &(results){0}, &(error){0}))
        memory_after_run(s->place.conversations, sequence);
}

void stepper_detach(stepper *s, const task *t, bool keep)
{
    if (keep)
        settle_drafts(s, t);
    memory_detach(s->place.conversations, t->work->sequence, keep);
    if (s->place.drafts)
        drafting_release(s->place.drafts, t->work->sequence);
}

/* ---- The batch ---- */

static int drafted_rows(const entry *e)
{
    return e->draft ? e->draft->verified : 0;
}

static int add_rows(stepper *s, entry e, int room)
{
    const job *j = e.work->work;
    hearth_span rows = {.sequence = j->sequence, .count = MIN(e.rows_left, room)};
    rows.tokens = task_tokens(e.work, state_length(s->sequences, j->sequence), &rows.count);
    rows.count = memory_fit_rows(s->place.conversations, j->sequence, rows.count, &rows.tentative);
    e.rows_left -= rows.count;
    rows.wanted = !e.rows_left && !j->prompt_only;
    int32_t tokens[MAX_VERIFIED_ROWS] = {rows.tokens[0]};
    if (drafted_rows(&e)) {
        memcpy(tokens + 1, e.draft->tokens, (size_t)drafted_rows(&e) * sizeof *tokens);
        rows.tokens = tokens;
        rows.count = rows.wanted = rows.tentative = 1 + drafted_rows(&e);
    }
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

/* Only if every one of the first entries is a reply's last token. */
static void ask_for_drafts(stepper *s, int joined, task *const *running, int count)
{
    if (!s->place.drafts || joined > MAX_DRAFT)
        return;
    task *replies[MAX_DRAFT];
    for (int i = 0; i < joined; i++) {
        replies[i] = s->entries[i].work;
        if (s->entries[i].rows_left > 1 || task_length(replies[i]) <= replies[i]->goal)
            return;
    }
    int spare_pages = state_budget_pages(s->sequences);
    for (int i = 0; i < count; i++)
        spare_pages -= state_pages_for(task_length(running[i]));
    const offer *offers = drafting_propose(s->place.drafts, replies, joined, spare_pages);
    for (int i = 0; offers && i < joined; i++)
        s->entries[i].draft = &offers[i];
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
    ask_for_drafts(s, joined, running, count);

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
    if (s->place.drafts)
        drafting_settle(s->place.drafts, t, has_shifted ? -1 : kept);
    if (!has_shifted &&
        (kept >= state_length(s->sequences, sequence) || memory_rewind(s->place.conversations, sequence, kept)))
        return;
    memory_detach(s->place.conversations, sequence, has_shifted);
    stepper_attach(s, t);
}

static hearth_finish take_token(stepper *s, job *j, const results *out, int pick, int wanted, error *why)
{
    wanted_row w = {s->place.steps, wanted,
                    pick ? NULL : out->outputs[0] + (size_t)wanted * (size_t)s->place.vocabulary};
    row_logits logits = {pick ? out->candidates + (size_t)wanted * (size_t)pick : NULL, pick, all_logits, &w};
    return job_take(j, &logits, s->scratch, why);
}

/* The memory hears of the run only once the rows of wrong drafts are gone. */
static void take_tokens(stepper *s, entry *e, const results *out, int pick, int first_wanted)
{
    job *j = e->work->work;
    j->drafted += drafted_rows(e);
    hearth_finish finish;
    int taken = 0;
    for (bool goes_on = true; goes_on; taken++) {
        int count = j->count;
        finish = take_token(s, j, out, pick, first_wanted + taken, &e->why);
        if (finish == HEARTH_RUNNING && s->place.drafts)
            drafting_follow(s->place.drafts, j, e->draft, taken);
        bool was_right = finish != HEARTH_FINISH_FAILED && taken < drafted_rows(e) && j->count == count + 1 &&
                         j->tokens[count] == e->draft->tokens[taken];
        j->accepted += was_right;
        goes_on = was_right && finish == HEARTH_RUNNING;
    }
    state_rollback(s->sequences, j->sequence, state_length(s->sequences, j->sequence) - (1 + drafted_rows(e) - taken));
    memory_after_run(s->place.conversations, j->sequence);
    e->finish = finish;
    if (finish == HEARTH_RUNNING)
        follow(s, e->work);
}

static bool run_batch(stepper *s, int pick, results *out, error *why)
{
    int64_t start_us = clock_us();
    if (!runner_run(s->place.steps, pick, NULL, out, why))
        return false;
    int rows = 0;
    for (const entry *e = s->entries; e < s->entries + s->entry_count && e->draft; e++)
        rows += 1 + drafted_rows(e);
    if (rows)
        drafting_time(s->place.drafts, rows, (double)(clock_us() - start_us));
    return true;
}

void stepper_run(stepper *s, task *const *running, int count)
{
    build_batch(s, running, count);
    int pick = choose_pick(s), wanted = 0;
    error why;
    results out;
    bool ran = run_batch(s, pick, &out, &why);
    for (entry *e = s->entries; e < s->entries + s->entry_count; e++) {
        job *j = e->work->work;
        if (!ran) {
            e->finish = HEARTH_FINISH_FAILED;
            e->why = why;
            continue;
        }
        job_progress(j, state_length(s->sequences, j->sequence));
        if (wants_logits(e)) {
            take_tokens(s, e, &out, pick, wanted);
            wanted += 1 + drafted_rows(e);
            continue;
        }
        memory_after_run(s->place.conversations, j->sequence);
        if (!e->rows_left)
            e->finish = HEARTH_FINISH_LIMIT;
    }
    /* Last, since detaching may run a row, which replaces the results. */
    for (const entry *e = s->entries; e < s->entries + s->entry_count; e++)
        if (e->finish != HEARTH_RUNNING)
            s->ended(s->context, e->work, e->finish, &e->why);
}
