#include "engine/stepper.h"

#include "base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHARED_STEP_DIVISOR = 4, /* while replies stream, a step takes this much less of a prompt */
    LEAST_CHUNK_ROWS = 16,
    MOST_UNSETTLED_ROWS = 8,   /* that a checkpoint may lag behind a conversation, as after a prompt */
    LEAST_CHUNK_DIVISOR = 8,   /* a chunk of a prompt has this part of a full step at least */
    LEAST_GROUPED_REPLIES = 4, /* fewer gain more from drafts than from groups */
};

typedef struct entry {
    task *work;         /* NULL if it has left while the step was in flight */
    int length;         /* of its sequence after the step */
    int rows_left;      /* before the step, and after it once rows have been added */
    const offer *draft; /* or NULL */
    int wanted;
    hearth_finish finish;
    error why;
} entry;

typedef struct flight {
    trip *launched;
    int pick, entry_count, row_count;
    entry *entries; /* those with rows in the batch, in its order */
} flight;

struct stepper {
    workplace place;
    sequence_set *sequences;
    task_ended *ended;
    void *context;
    sampler_scratch *scratch;
    int32_t *token_room;
    entry *entry_room;
    uint64_t step_count;
    int lanes, attached;
    error failure; /* of a flight. What the attached sequences hold, and have shared, may then be wrong */
    int oldest, flight_count, capacity;
    flight flights[]; /* a ring */
};

stepper *stepper_open(const workplace *place, task_ended *ended, void *context, error *err)
{
    int lanes = runner_lanes(place->steps), capacity = lanes > 1 ? RUNS_PER_LANE * lanes : 1;
    size_t sequences = (size_t)place->limits->sequences;
    stepper *s = malloc(sizeof *s + (size_t)capacity * sizeof(flight));
    if (s) {
        *s = (stepper){*place, runner_state(place->steps), ended, context, .lanes = lanes, .capacity = capacity};
        s->token_room = malloc((size_t)place->context * sizeof *s->token_room);
        s->entry_room = calloc((size_t)capacity * sequences, sizeof *s->entry_room);
        for (int i = 0; s->entry_room && i < capacity; i++)
            s->flights[i] = (flight){.entries = s->entry_room + (size_t)i * sequences};
    }
    if (s && s->token_room && s->entry_room ? (s->scratch = sampler_scratch_open(place->vocabulary, err)) != NULL
                                            : FAIL_NO_MEMORY(err))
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
    free(s->entry_room);
    free(s);
}

static flight *flight_at(stepper *s, int index)
{
    return &s->flights[(s->oldest + index) % s->capacity];
}

static void drop_oldest_flight(stepper *s)
{
    trip_release(flight_at(s, 0)->launched);
    s->oldest = (s->oldest + 1) % s->capacity;
    s->flight_count--;
}

bool stepper_can_join(const stepper *s, const task *a, const task *b)
{
    for (int i = 0; i < s->place.adapter_count; i++)
        if (a->work->adapter_scales[i] != b->work->adapter_scales[i])
            return false;
    return true;
}

static void attach(stepper *s, task *t)
{
    job *j = t->work;
    memory_wish wish = task_wish(t, s->token_room);
    if (j->sequence < 0)
        j->sequence = j->slot ? j->slot - 1 : memory_choose_sequence(s->place.conversations, &wish);
    int known = memory_attach(s->place.conversations, j->sequence, &wish);
    t->goal = wish.count;
    t->attached_length = state_length(s->sequences, j->sequence);
    job_start(j, state_length(s->sequences, j->sequence), known);
    job_progress(j, state_length(s->sequences, j->sequence));
}

void stepper_attach(stepper *s, task *t)
{
    s->attached++;
    attach(s, t);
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

static bool is_deserted(const flight *f)
{
    for (const entry *e = f->entries; e < f->entries + f->entry_count; e++)
        if (e->work)
            return false;
    return true;
}

/* Waits for the task's rows, and leaves their logits unused. */
static void leave_flights(stepper *s, task *t)
{
    for (int i = 0; i < s->flight_count; i++) {
        const flight *f = flight_at(s, i);
        for (entry *e = f->entries; e < f->entries + f->entry_count; e++) {
            if (e->work != t)
                continue;
            if (runner_land(s->place.steps, f->launched, &(results){0}, &s->failure) && !e->rows_left)
                memory_after_run(s->place.conversations, t->work->sequence);
            e->work = NULL;
        }
    }
    t->is_in_flight = false;
    while (s->flight_count && is_deserted(flight_at(s, 0)))
        drop_oldest_flight(s);
}

void stepper_detach(stepper *s, task *t, bool keep)
{
    int sequence = t->work->sequence;
    leave_flights(s, t);
    keep &= !s->failure.status;
    if (keep)
        settle_drafts(s, t);
    memory_detach(s->place.conversations, sequence, keep);
    if (s->failure.status)
        memory_erase(s->place.conversations, sequence, &(hearth_saved){0});
    if (s->place.drafts)
        drafting_release(s->place.drafts, sequence);
    if (!--s->attached)
        s->failure = (error){0};
}

/* ---- The batch ---- */

static int drafted_rows(const entry *e)
{
    return e->draft ? e->draft->verified : 0;
}

/* How many rows to take from `at` on, in place of `count`. A span has one image at most. One whose rows see ahead is
 * never cut: it waits for a step with room for all of it, which it gets unless a shorter prompt goes first. */
static int fit_images(const stepper *s, const flight *f, const picture_list *pictures, int at, int count)
{
    const placed_picture *next = pictures_from(pictures, at);
    if (!next)
        return count;
    const placed_picture *after = pictures_from(pictures, next->end);
    count = after ? MIN(count, after->first - at) : count;
    if (!encoder_tower(s->place.images)->sees_ahead || at + count >= next->end)
        return count;
    if (next->first > at)
        return MIN(count, next->first - at);
    return next->end - at <= s->place.limits->rows - f->row_count ? next->end - at : 0;
}

/* Leaves `given` empty if the rows are all text. */
static bool encode_rows(stepper *s, task *t, int at, int count, given_rows *given)
{
    const placed_picture *next = pictures_from(&t->work->pictures, at);
    if (!next || next->first >= at + count)
        return true;
    const float *all = encoder_recall(s->place.images, next->content);
    if (!all) {
        runner_drain(s->place.steps);
        all = encoder_run(s->place.images, next->content, &t->failure);
    }
    const tower *network = encoder_tower(s->place.images);
    int first = MAX(next->first, at);
    if (all)
        *given =
            (given_rows){first - at, MIN(next->end, at + count) - first,
                         all + (size_t)(first - next->first) * (size_t)network->network.width, network->sees_ahead};
    return all != NULL;
}

/* Returns how many it has added, which for an image may be none, or more than `room`. */
static int add_rows(stepper *s, flight *f, entry e, int room)
{
    const job *j = e.work->work;
    int at = state_length(s->sequences, j->sequence);
    hearth_span rows = {.sequence = j->sequence, .count = fit_images(s, f, &j->pictures, at, MIN(e.rows_left, room))};
    rows.tokens = task_tokens(e.work, at, &rows.count);
    rows.count = memory_fit_rows(s->place.conversations, j->sequence, rows.count, &rows.tentative);
    given_rows given = {0};
    if (!rows.count || !encode_rows(s, e.work, at, rows.count, &given))
        return 0;
    e.rows_left -= rows.count;
    rows.wanted = !e.rows_left && !j->prompt_only;
    int32_t tokens[MAX_VERIFIED_ROWS] = {rows.tokens[0]};
    if (drafted_rows(&e)) {
        memcpy(tokens + 1, e.draft->tokens, (size_t)drafted_rows(&e) * sizeof *tokens);
        rows.tokens = tokens;
        rows.count = rows.wanted = rows.tentative = 1 + drafted_rows(&e);
    }
    e.work->length_before = at;
    memory_before_run(s->place.conversations, j->sequence, rows.count);
    runner_add(s->place.steps, &rows);
    if (given.count)
        runner_give(s->place.steps, &given);
    f->row_count += rows.count;
    e.work->last_step = s->step_count;
    e.wanted = rows.wanted;
    e.length = state_length(s->sequences, j->sequence);
    f->entries[f->entry_count++] = e;
    return rows.count;
}

static int fewest_rows_first(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return x->rows_left != y->rows_left ? x->rows_left - y->rows_left
                                        : x->work->work->sequence - y->work->work->sequence;
}

static int stalest_first(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    if (x->rows_left == 1 && y->rows_left == 1 && x->work->last_step != y->work->last_step)
        return x->work->last_step < y->work->last_step ? -1 : 1;
    return fewest_rows_first(a, b);
}

/* Only if every one of the first entries is a reply's last token. */
static void ask_for_drafts(stepper *s, flight *f, int joined, task *const *running, int count)
{
    if (!s->place.drafts || joined > MAX_DRAFT)
        return;
    task *replies[MAX_DRAFT];
    for (int i = 0; i < joined; i++) {
        replies[i] = f->entries[i].work;
        if (f->entries[i].rows_left > 1 || task_length(replies[i]) <= replies[i]->goal)
            return;
    }
    int spare_pages = state_budget_pages(s->sequences);
    for (int i = 0; i < count; i++)
        spare_pages -= state_pages_for(task_length(running[i]));
    runner_drain(s->place.steps); /* a draft model may be on one of the same devices */
    const offer *offers = drafting_propose(s->place.drafts, replies, joined, spare_pages);
    for (int i = 0; offers && i < joined; i++)
        f->entries[i].draft = &offers[i];
}

static int count_replies(task *const *running, int count)
{
    int replies = 0;
    for (int i = 0; i < count; i++)
        replies += task_length(running[i]) > running[i]->goal;
    return replies;
}

/* The most replies in one step. A prompt that has one row left is about to be one. */
static int group_size(const stepper *s, task *const *running, int count)
{
    int replies = 0;
    for (task *const *t = running; t < running + count; t++)
        replies += (*t)->is_in_flight || task_length(*t) - state_length(s->sequences, (*t)->work->sequence) == 1;
    bool stay_together = s->lanes == 1 || !replies || (s->place.drafts && replies < LEAST_GROUPED_REPLIES);
    return stay_together ? count : DIVIDE_UP(replies, s->lanes);
}

/* The most rows of a prompt in one step. Each further lane idles for one chunk's time, and each chunk has a step's
 * cost; the sum is least where the two are equal. */
static int chunk_rows(const stepper *s, const task *t)
{
    int rows = s->place.limits->rows;
    if (s->lanes == 1 || s->place.has_costly_steps)
        return rows;
    int tokens = MAX(t->goal - t->attached_length, 1);
    int best = MAX((int)sqrt((double)s->place.step_cost_rows * tokens / (s->lanes - 1)), rows / LEAST_CHUNK_DIVISOR);
    int chunks = MAX(tokens / MAX(best, 1), 1);
    return MIN(ROUND_UP(DIVIDE_UP(tokens, chunks), LEAST_CHUNK_ROWS), rows);
}

/* Tasks with other adapters take turns. A short prompt goes before a long one. Leaves `f` empty if all are in flight,
 * and else says whether the step is alone: no other is in flight, or could be. */
static bool build_batch(stepper *s, flight *f, task *const *running, int count)
{
    const task *stalest = NULL;
    for (int i = 0; i < count; i++)
        if (!running[i]->is_in_flight && (!stalest || running[i]->last_step < stalest->last_step))
            stalest = running[i];
    f->entry_count = f->row_count = 0;
    if (!stalest)
        return false;
    int joined = 0, replies = count_replies(running, count), group = group_size(s, running, count);
    for (task *const *t = running; t < running + count; t++)
        if (!(*t)->is_in_flight && !(*t)->failure.status && stepper_can_join(s, *t, stalest))
            f->entries[joined++] =
                (entry){*t, .rows_left = task_length(*t) - state_length(s->sequences, (*t)->work->sequence)};
    qsort(f->entries, (size_t)joined, sizeof *f->entries, s->lanes > 1 ? stalest_first : fewest_rows_first);
    if (!s->flight_count && joined <= group)
        ask_for_drafts(s, f, joined, running, count);

    s->step_count++;
    int rows = s->place.limits->rows, room = rows, next = 0;
    for (; next < joined && f->entries[next].rows_left == 1; next++)
        if (room && next < group)
            room -= add_rows(s, f, f->entries[next], 1);
    if (f->entry_count || joined < count)
        room = MIN(room, MAX(rows / SHARED_STEP_DIVISOR, LEAST_CHUNK_ROWS));
    if (next < joined)
        room = MIN(room, chunk_rows(s, f->entries[joined - 1].work));
    int prompts = s->place.has_costly_steps ? count : DIVIDE_UP(MAX(count - replies, 1), s->lanes);
    for (; next < joined && room > 0 && (s->lanes == 1 || prompts--); next++)
        room -= add_rows(s, f, f->entries[next], room);
    runner_use_scales(s->place.steps, stalest->work->adapter_scales);
    bool takes_all = f->entry_count == count && !f->entries[count - 1].rows_left;
    return s->lanes == 1 || f->entries[0].draft || (!s->flight_count && takes_all);
}

/* The batch's `pick`. */
static int choose_pick(const flight *f)
{
    int pick = 0;
    bool needs_all = false;
    for (const entry *e = f->entries; e < f->entries + f->entry_count; e++) {
        int needed = e->wanted ? job_candidates_wanted(e->work->work) : 1;
        pick = MAX(pick, needed);
        needs_all |= needed == 0;
    }
    return needs_all ? 0 : pick;
}

/* ---- Its results ---- */

typedef struct wanted_row {
    runner *steps;
    int index;
    int kept_for;        /* the sequence, if the run was launched; else -1 */
    const float *logits; /* if the run brought them */
} wanted_row;

static const float *all_logits(void *context, error *err)
{
    const wanted_row *w = context;
    if (w->logits)
        return w->logits;
    return w->kept_for < 0 ? runner_logits(w->steps, w->index, err) : runner_kept_logits(w->steps, w->kept_for, err);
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
    attach(s, t);
}

static hearth_finish take_token(stepper *s, job *j, const flight *f, const results *out, int wanted, error *why)
{
    int pick = f->pick;
    wanted_row w = {s->place.steps, wanted, f->launched ? j->sequence : -1,
                    pick ? NULL : out->outputs[0] + (size_t)wanted * (size_t)s->place.vocabulary};
    row_logits logits = {pick ? out->candidates + (size_t)wanted * (size_t)pick : NULL, pick, all_logits, &w};
    return job_take(j, &logits, s->scratch, why);
}

/* The memory hears of the run only once the rows of wrong drafts are gone. */
static void take_tokens(stepper *s, entry *e, const flight *f, const results *out, int first_wanted)
{
    job *j = e->work->work;
    j->drafted += drafted_rows(e);
    hearth_finish finish;
    int taken = 0;
    for (bool goes_on = true; goes_on; taken++) {
        int count = j->count;
        finish = take_token(s, j, f, out, first_wanted + taken, &e->why);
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

/* A launched step has told the memory of the chunks that a prompt goes on after. */
static void take_results(stepper *s, const flight *f, const results *out)
{
    int wanted = 0;
    for (entry *e = f->entries; e < f->entries + f->entry_count; wanted += e++->wanted) {
        if (!e->work)
            continue;
        job_progress(e->work->work, e->length);
        if (e->wanted)
            take_tokens(s, e, f, out, wanted);
        else if (!f->launched || !e->rows_left)
            memory_after_run(s->place.conversations, e->work->work->sequence);
        if (!e->wanted && !e->rows_left)
            e->finish = HEARTH_FINISH_LIMIT;
        e->work->is_in_flight &= e->rows_left != 0;
    }
}

/* Last, since detaching may run a row, which replaces the results. */
static void tell_ends(stepper *s, const flight *f)
{
    for (const entry *e = f->entries; e < f->entries + f->entry_count; e++)
        if (e->finish != HEARTH_RUNNING)
            s->ended(s->context, e->work, e->finish, &e->why);
}

static void run_alone(stepper *s, flight *f)
{
    error why;
    results out;
    int rows = 0;
    int64_t start_us = clock_us();
    bool ran = runner_run(s->place.steps, f->pick, NULL, &out, &why);
    for (entry *e = f->entries; e < f->entries + f->entry_count; e++) {
        rows += e->draft ? 1 + drafted_rows(e) : 0;
        if (!ran) {
            e->finish = HEARTH_FINISH_FAILED;
            e->why = why;
        }
    }
    if (ran && rows)
        drafting_time(s->place.drafts, rows, (double)(clock_us() - start_us));
    if (ran)
        take_results(s, f, &out);
    else if (s->lanes > 1) /* the cause may be an earlier copy to the caches */
        s->failure = why;
    tell_ends(s, f);
}

static void launch(stepper *s, flight *f)
{
    if (!(f->launched = runner_launch(s->place.steps, f->pick, &s->failure)))
        return;
    s->flight_count++;
    for (const entry *e = f->entries; e < f->entries + f->entry_count; e++) {
        if (e->rows_left)
            memory_after_run(s->place.conversations, e->work->work->sequence);
        else
            e->work->is_in_flight = true;
    }
}

static bool land_oldest(stepper *s)
{
    const flight *f = flight_at(s, 0);
    results out;
    if (!runner_land(s->place.steps, f->launched, &out, &s->failure))
        return false;
    take_results(s, f, &out);
    drop_oldest_flight(s);
    tell_ends(s, f);
    while (s->flight_count && is_deserted(flight_at(s, 0)))
        drop_oldest_flight(s);
    return true;
}

/* A reply's token waits for all that is in flight before it, so beside replies there is one step for each lane. */
void stepper_run(stepper *s, task *const *running, int count)
{
    for (int i = 0; i < count; i++) {
        if (running[i]->failure.status) {
            error why = running[i]->failure;
            s->ended(s->context, running[i], HEARTH_FINISH_FAILED, &why);
            return;
        }
    }
    int most_flights = count_replies(running, count) ? s->lanes : s->capacity;
    while (s->flight_count < most_flights && !s->failure.status) {
        flight *f = flight_at(s, s->flight_count);
        bool is_alone = build_batch(s, f, running, count);
        if (!f->entry_count)
            break;
        f->pick = choose_pick(f);
        f->launched = NULL;
        if (is_alone) {
            run_alone(s, f);
            return;
        }
        launch(s, f);
    }
    if (!s->failure.status && (!s->flight_count || land_oldest(s)))
        return;
    error why = s->failure;
    for (int i = count - 1; i >= 0; i--)
        s->ended(s->context, running[i], HEARTH_FINISH_FAILED, &why);
}
