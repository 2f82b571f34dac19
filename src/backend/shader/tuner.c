/* A question is timed in whole runs, since a step that is repeated alone finds its weights in the chip's cache. One
 * round tries the first open question of every step at once, and adds up each question's steps. */
#include "backend/shader/program.h"

#include "backend/shader/store.h"
#include "base/random.h"
#include "base/thread.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_OPEN = 128,
    REPEATS = 3,
    ENOUGH_US = 100000, /* of one candidate, after which it runs no third time */
    MOST_PASSES = 8,
    AWAKE_US = 450000, /* of a round's timing. Until then the GPU may be speeding up, which favours later answers */
    CROWD_ROWS = 64,
    PROMPT_ROWS = 512,
    LEAST_TUNED_BYTES = 64 << 20,
    BUDGET_US = 30000000, /* with the compiling of every candidate. Later questions get their first answer */
};

/* An answer must beat an earlier one by this factor, so that noise does not decide. */
#define CLEARLY_FASTER 0.97

/* As stored. All that precedes `taken` says which question it is. */
typedef struct answer {
    char name[32];
    int32_t key[6], count, taken;
} answer;

struct tuning_round {
    answer open[MOST_OPEN];
    double best_us[MOST_OPEN], timed_us;
    int open_count;
    enum { LISTING, ANNOUNCING, TIMING } stage;
    int candidate;
    int *asked; /* by step: 1 + the open question that it asks, or 0 */
    int phase;  /* of the plan */
};

void tuner_open(tuner *t, const device_traits *traits, tuning_mode mode)
{
    *t = (tuner){mode};
    snprintf(t->identity, sizeof t->identity, "%s-%x-%d", traits->identity, traits->features, traits->subgroup);
    if (mode == TUNING_LARGE || mode == TUNING_ALWAYS)
        t->answers = store_read(t->identity, "tuning");
}

void tuner_close(tuner *t)
{
    bytes_free(&t->answers);
}

static const answer *find(const answer *among, size_t count, const answer *wanted)
{
    for (size_t i = 0; i < count; i++)
        if (memcmp(among + i, wanted, offsetof(answer, taken)) == 0)
            return among + i;
    return NULL;
}

/* A step that asks several open questions has the others wait for a later round. Their pipelines are announced at
 * once, so that every core has some to compile. */
static int answer_in_round(tuning_round *round, const answer *wanted, int step_index)
{
    const answer *open = find(round->open, (size_t)round->open_count, wanted);
    if (round->stage != LISTING)
        return (open || round->stage == ANNOUNCING) && round->candidate < wanted->count ? round->candidate : 0;
    if (round->asked[step_index] || (!open && round->open_count == MOST_OPEN))
        return 0;
    if (!open) {
        round->best_us[round->open_count] = DBL_MAX;
        round->open[round->open_count] = *wanted;
        open = round->open + round->open_count++;
    }
    round->asked[step_index] = 1 + (int)(open - round->open);
    return 0;
}

int tuner_answer(tuner *t, const choice *question, int step_index)
{
    answer wanted = {.count = question->count};
    snprintf(wanted.name, sizeof wanted.name, "%s", question->name);
    memcpy(wanted.key, question->key, sizeof wanted.key);
    if (t->mode == TUNING_VARIOUS) {
        uint64_t seed = (unsigned char)wanted.name[strlen(wanted.name) / 2];
        for (size_t i = 0; i < COUNT_OF(wanted.key); i++)
            seed = random_bits(&seed) + (uint64_t)wanted.key[i];
        return (int)(random_bits(&seed) % (uint64_t)wanted.count);
    }
    const answer *known = find((const void *)t->answers.data, t->answers.length / sizeof wanted, &wanted);
    if (known)
        return known->taken;
    return t->round && wanted.count > 1 ? answer_in_round(t->round, &wanted, step_index) : 0;
}

/* ---- Timing ---- */

int tuner_vocabulary(const plan *steps)
{
    int vocabulary = INT32_MAX;
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++) {
        const weight *table = s->kind == STEP_EMBED ? s->embed.table : s->kind == STEP_ROUTE ? s->route.by_token : NULL;
        vocabulary = table ? MIN(vocabulary, table->outputs) : vocabulary;
    }
    return vocabulary;
}

/* One sequence from its start, with every cell in the first page. */
static bool make_batch(const program *p, int rows, arena *memory, batch *work)
{
    const plan *steps = p->plan;
    int pooled = 0, widest = 0, vocabulary = tuner_vocabulary(steps);
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++)
        pooled = s->kind == STEP_GATHER ? MAX(pooled, s->gather.pooled) : pooled;
    int wanted = MIN(pooled ? rows / pooled : rows <= CROWD_ROWS ? rows : 1, p->limits.wanted);
    for (int i = 0; i < steps->input_count; i++)
        widest = MAX(widest, steps->inputs[i].width);
    row *all = arena_alloc(memory, (size_t)rows, sizeof *all);
    span *one = arena_alloc(memory, 1, sizeof *one);
    int32_t *kept = arena_alloc(memory, (size_t)rows, sizeof *kept);
    int32_t *pages = arena_alloc(memory, (size_t)p->limits.table_length + 1, sizeof *pages);
    float *inputs = arena_alloc(memory, (size_t)rows * (size_t)widest + 1, sizeof *inputs);
    double *step_us = arena_alloc(memory, (size_t)steps->step_count, sizeof *step_us);
    if (!all || !one || !kept || !pages || !inputs || !step_us)
        return false;
    uint64_t seed = 1;
    for (int i = 0; i < rows; i++) {
        all[i] = (row){(int32_t)(random_bits(&seed) % (uint64_t)vocabulary), 0, i, i};
        kept[i] = (i + 1) * MAX(pooled, 1) - 1;
    }
    for (size_t i = 0; i < (size_t)rows * (size_t)widest; i++)
        inputs[i] = (float)(random_bits(&seed) % 2001) / 1000 - 1;
    *one = (span){0, rows};
    *work = (batch){all, rows, one, 1, kept, wanted, .pick = steps->output_count == 1, .step_us = step_us};
    for (int i = 0; i < MAX_POOLS; i++)
        work->pages[i] = pages;
    for (int i = 0; i < MAX_PORTS; i++)
        work->inputs[i] = inputs;
    return true;
}

static bool run_candidate(tuning_round *round, int number, program *p, const batch *work, error *err)
{
    round->candidate = number;
    bool done = program_run_phase(p, work, round->phase, err);
    program_forget_runs(p);
    return done;
}

static bool time_candidate(tuning_round *round, program *p, const batch *work, error *err)
{
    double least_us[MOST_OPEN] = {0}, all_us = 0;
    for (int repeat = 0; repeat < REPEATS && (repeat < 2 || all_us < ENOUGH_US); repeat++) {
        memset(work->step_us, 0, (size_t)p->plan->step_count * sizeof(double));
        if (!program_run_phase(p, work, round->phase, err))
            return false;
        double us[1 + MOST_OPEN] = {0};
        for (int i = 0; i < p->plan->step_count; i++) {
            us[round->asked[i]] += work->step_us[i];
            all_us += work->step_us[i];
        }
        for (int i = 0; i < round->open_count; i++)
            least_us[i] = repeat ? MIN(least_us[i], us[1 + i]) : us[1 + i];
    }
    program_forget_runs(p);
    round->timed_us += all_us;
    for (int i = 0; i < round->open_count; i++) {
        int taken = round->open[i].taken;
        double margin = round->candidate > taken ? CLEARLY_FASTER : round->candidate < taken ? 1 / CLEARLY_FASTER : 1;
        if (round->candidate < round->open[i].count && least_us[i] / margin < round->best_us[i]) {
            round->best_us[i] = least_us[i];
            round->open[i].taken = round->candidate;
        }
    }
    return true;
}

typedef struct tuning_job {
    size_t known_bytes; /* of answers, at its start */
    int64_t deadline_us;
    int *asked;
    int phase;
} tuning_job;

/* Until runs of this batch ask nothing new. */
static bool tune_batch(tuner *t, program *p, const batch *work, const tuning_job *job, error *err)
{
    run_shape shape = program_shape_of(work, job->phase);
    tuning_round round;
    bool done = true;
    t->round = &round;
    do {
        round = (tuning_round){.stage = LISTING, .asked = job->asked, .phase = job->phase};
        memset(job->asked, 0, (size_t)p->plan->step_count * sizeof(int));
        steps_record(p, &shape, &(recording){.dry_choice = -1});
        if (round.open_count && t->answers.length == job->known_bytes && t->mode == TUNING_LARGE && p->owner->notify)
            p->owner->notify("tuning the GPU for this model's shapes; this happens once");
        round.stage = ANNOUNCING;
        int most = 0;
        for (int i = 0; i < round.open_count; i++)
            most = MAX(most, round.open[i].count);
        for (; round.candidate < most && clock_us() < job->deadline_us; round.candidate++)
            steps_record(p, &shape, &(recording){.announces = true, .dry_choice = -1});
        round.stage = TIMING;
        int ready = 0; /* a GPU slows down while it waits for the compiler, so all run once before any is timed */
        for (; done && ready < most && clock_us() < job->deadline_us; ready++)
            done = run_candidate(&round, ready, p, work, err);
        for (int pass = 0; pass < MOST_PASSES && round.timed_us < AWAKE_US; pass++)
            for (round.candidate = 0; done && round.candidate < ready; round.candidate++)
                done = time_candidate(&round, p, work, err);
        if (done)
            bytes_append(&t->answers, round.open, (size_t)round.open_count * sizeof(answer));
        done = done && (!t->answers.failed || FAIL_NO_MEMORY(err));
    } while (done && round.open_count);
    t->round = NULL;
    return done;
}

bool tuner_tune(tuner *t, program *p, error *err)
{
    if (t->mode != TUNING_ALWAYS && (t->mode != TUNING_LARGE || p->need.weight_bytes < LEAST_TUNED_BYTES))
        return true;
    /* What matters most comes first. */
    static const int row_counts[] = {1, PROMPT_ROWS, 4, EXACT_ROWS, 2, 8, CROWD_ROWS / 2, CROWD_ROWS};
    int most_rows =
        p->plan->pool_count ? (int)MIN(p->limits.rows, (int64_t)p->limits.table_length * PAGE_CELLS) : p->limits.rows;
    if (p->tiers) /* a prompt would only time the link */
        most_rows = MIN(most_rows, EXACT_ROWS);
    arena memory = {0};
    tuning_job job = {t->answers.length, clock_us() + BUDGET_US,
                      arena_alloc(&memory, (size_t)p->plan->step_count, sizeof(int))};
    bool done = true;
    for (size_t i = 0; done && i < COUNT_OF(row_counts); i++) {
        batch work;
        done = (job.asked && make_batch(p, MIN(row_counts[i], most_rows), &memory, &work)) || FAIL_NO_MEMORY(err);
        for (job.phase = 0; done && job.phase <= p->plan->later_phases; job.phase++)
            done = tune_batch(t, p, &work, &job, err);
    }
    arena_free(&memory);
    if (done && t->answers.length > job.known_bytes)
        store_write(t->identity, "tuning", t->answers.data, t->answers.length);
    return done;
}
