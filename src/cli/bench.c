#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "base/random.h"
#include "base/thread.h"
#include "cli/bench.h"
#include "cli/input.h"
#include "cli/setup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { REPETITIONS = 5, WARM_UP_STEPS = 4, MOST_TESTS = 4096 };

typedef struct bench {
    settings *settings;
    hearth_model *model;
    const hearth_info *info;
    bench_test *tests;
    int test_count;
    int *lengths;       /* of each sequence */
    int32_t *tokens;    /* one step's */
    hearth_span *spans; /* one step's */
    uint64_t random;
    const int32_t *given; /* the tokens of --tokens, or NULL */
    size_t given_count, given_used;
    hearth_expert_counts experts; /* of the last repetition */
    bool profile;                 /* the steps being run now */
    int runs;                     /* of the model, since the last clock reading */
} bench;

static int64_t test_tokens(const bench_test *t)
{
    return t->prompt + (int64_t)t->reply * (1 + t->draft);
}

/* How far past the depth a repetition may start, on a model that cannot roll back. */
static int allowed_drift(const bench *b, const bench_test *t)
{
    return (int)MIN(t->depth / 8, (int64_t)(b->settings->bench.repetitions + 1) * test_tokens(t));
}

static bool add_test(bench *b, bench_test t, error *err)
{
    if (b->test_count == MOST_TESTS)
        return FAIL(err, HEARTH_INVALID, "the lists make more than %d tests", MOST_TESTS);
    if (t.prompt || t.reply)
        b->tests[b->test_count++] = t;
    return true;
}

static void default_to(number_list *list, int value)
{
    if (!list->count)
        *list = (number_list){.items = {value}, .count = 1};
}

/* In llama-bench's order, which also keeps the tests of one depth together. */
static bool list_tests(bench *b, error *err)
{
    number_list *prompts = &b->settings->bench.prompts, *replies = &b->settings->bench.replies;
    number_list *depths = &b->settings->bench.depths, *sequences = &b->settings->bench.sequences;
    number_list *drafts = &b->settings->bench.drafts;
    const number_list *pairs = &b->settings->bench.pairs;
    default_to(prompts, 512);
    default_to(replies, 128);
    default_to(depths, 0);
    default_to(sequences, 1);
    default_to(drafts, 0);
    b->tests = arena_alloc(&b->settings->memory, MOST_TESTS, sizeof *b->tests);
    bool ok = b->tests || FAIL_NO_MEMORY(err);
    for (const int *depth = depths->items; depth < depths->items + depths->count; depth++) {
        for (int i = 0; ok && i < prompts->count; i++)
            ok = add_test(b, (bench_test){prompts->items[i], 0, *depth, 1}, err);
        for (int i = 0; i < replies->count; i++)
            for (int j = 0; ok && j < sequences->count; j++)
                for (const int *draft = drafts->items; ok && draft < drafts->items + drafts->count; draft++)
                    ok = add_test(b, (bench_test){0, replies->items[i], *depth, sequences->items[j], *draft}, err);
        for (int i = 0; ok && i < pairs->count; i += 2)
            ok = add_test(b, (bench_test){pairs->items[i], pairs->items[i + 1], *depth, 1}, err);
    }
    return ok && (b->test_count || FAIL(err, HEARTH_INVALID, "-p 0 and -n 0 leave nothing to measure"));
}

static bool size_context(bench *b, error *err)
{
    enum { PAGE_TOKENS = 256 }; /* each sequence may leave the end of a cache page unused */
    hearth_options *o = &b->settings->model;
    int64_t needed = 0;
    for (const bench_test *t = b->tests; t < b->tests + b->test_count; t++) {
        int64_t longest = (int64_t)t->depth + allowed_drift(b, t) + test_tokens(t);
        needed = MAX(needed, t->sequences * ROUND_UP(longest, PAGE_TOKENS));
        o->sequences = MAX(o->sequences, t->sequences);
    }
    if (needed > INT_MAX)
        return FAIL(err, HEARTH_TOO_LONG, "the tests need a context of %lld tokens, which is too large",
                    (long long)needed);
    if (o->context && o->context < needed)
        return FAIL(err, HEARTH_TOO_LONG, "the tests need a context of %lld tokens, more than -c gives",
                    (long long)needed);
    o->context = MAX(o->context, (int)needed);
    return true;
}

static bool open_bench(bench *b, error *err)
{
    if (!list_tests(b, err) || !size_context(b, err))
        return false;
    if (b->settings->token_file && !(b->given = input_read_tokens(b->settings, &b->given_count, err)))
        return false;
    b->model = open_model_at(b->settings, b->settings->model.path, err);
    if (!b->model)
        return false;
    b->info = hearth_describe(b->model);
    int sequences = b->settings->model.sequences;
    if (sequences > MIN(b->info->batch_rows, b->info->logit_rows))
        return FAIL(err, HEARTH_INVALID, "a step of %d rows cannot decode %d sequences; raise -ub",
                    MIN(b->info->batch_rows, b->info->logit_rows), sequences);
    for (const bench_test *t = b->tests; t < b->tests + b->test_count; t++)
        if (t->draft && t->sequences * (1 + t->draft) > b->info->draft_tokens + 1)
            return FAIL(err, HEARTH_INVALID, "a step with drafts has at most %d rows, not %d",
                        b->info->draft_tokens + 1, t->sequences * (1 + t->draft));
    arena *memory = &b->settings->memory;
    b->lengths = arena_alloc(memory, (size_t)sequences, sizeof *b->lengths);
    b->spans = arena_alloc(memory, (size_t)sequences, sizeof *b->spans);
    b->tokens = arena_alloc(memory, (size_t)b->info->batch_rows, sizeof *b->tokens);
    return (b->lengths && b->spans && b->tokens) || FAIL_NO_MEMORY(err);
}

static int32_t next_token(bench *b)
{
    if (b->given)
        return b->given[b->given_used++ % b->given_count];
    return (int32_t)(random_bits(&b->random) % (uint64_t)b->info->vocabulary);
}

static bool run_step(bench *b, int span_count, error *err)
{
    hearth_batch batch = {
        .size = sizeof batch, .spans = b->spans, .span_count = span_count, .best_only = true, .profile = b->profile};
    batch.may_lag = true;
    batch.as_draft = b->spans[0].wanted > 1;
    hearth_output output;
    if (!hearth_evaluate(b->model, &batch, &output, err))
        return false;
    for (int i = 0; i < span_count; i++)
        b->lengths[b->spans[i].sequence] += b->spans[i].count;
    b->runs++;
    return true;
}

static bool read_prompt(bench *b, int sequence, int count, error *err)
{
    while (count > 0) {
        int rows = MIN(count, b->info->batch_rows);
        count -= rows;
        for (int i = 0; i < rows; i++)
            b->tokens[i] = next_token(b);
        b->spans[0] = (hearth_span){.sequence = sequence, .tokens = b->tokens, .count = rows, .wanted = count == 0};
        if (!run_step(b, 1, err))
            return false;
    }
    return true;
}

/* The tokens are random, not the best ones: a model that repeats itself would keep the same experts in the cache. */
static bool decode(bench *b, const bench_test *t, int steps, error *err)
{
    int rows = 1 + t->draft;
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < t->sequences * rows; i++)
            b->tokens[i] = next_token(b);
        for (int i = 0; i < t->sequences; i++)
            b->spans[i] =
                (hearth_span){i, b->tokens + (size_t)i * (size_t)rows, rows, .wanted = rows, .tentative = rows};
        if (!run_step(b, t->sequences, err))
            return false;
    }
    return true;
}

static bool shorten(bench *b, int sequence, int length, int drift, error *err)
{
    if (b->lengths[sequence] <= length)
        return true;
    if (hearth_rollback(b->model, sequence, length, err)) {
        b->lengths[sequence] = length;
        return true;
    }
    if (err->status != HEARTH_UNSUPPORTED)
        return false;
    if (b->lengths[sequence] <= length + drift)
        return true;
    b->lengths[sequence] = 0;
    return hearth_rollback(b->model, sequence, 0, err);
}

/* Brings the test's sequences to its depth and empties the others. */
static bool go_to_depth(bench *b, const bench_test *t, error *err)
{
    for (int i = 0; i < b->settings->model.sequences; i++)
        if (!shorten(b, i, i < t->sequences ? t->depth : 0, allowed_drift(b, t), err))
            return false;
    for (int i = 0; i < t->sequences; i++)
        if (!read_prompt(b, i, t->depth - b->lengths[i], err))
            return false;
    return true;
}

static bool repeat(bench *b, const bench_test *t, int steps, bool profile, int64_t *elapsed_us, error *err)
{
    if (!go_to_depth(b, t, err))
        return false;
    b->profile = profile;
    b->runs = 0;
    hearth_expert_counts before = hearth_count_experts(b->model, NULL);
    int64_t start_us = clock_us();
    bool ok = read_prompt(b, 0, t->prompt, err) && decode(b, t, steps, err);
    *elapsed_us = clock_us() - start_us;
    b->experts = hearth_count_experts(b->model, &before);
    b->profile = false;
    return ok;
}

/* Several sequences read the weights once and a cache each. That is a lower bound for a mixture of experts.
 * With tiers, no one memory sets the limit. */
static bool find_limit(bench *b, bench_result *r, error *err)
{
    if ((r->test.prompt || r->experts) && !b->settings->bench.profile)
        return true;
    hearth_speed empty, filled;
    if (!hearth_speed_limit(b->model, 0, &empty, err) ||
        !hearth_speed_limit(b->model, r->test.depth + r->test.reply / 2, &filled, err))
        return false;
    r->bytes_per_second = filled.bytes_per_second;
    if (!r->test.prompt && !r->test.draft && !r->experts)
        r->step_bytes =
            (double)empty.token_bytes + r->test.sequences * (double)(filled.token_bytes - empty.token_bytes);
    return true;
}

/* "blk.3.attn_q.weight" is "attn_q". */
static const char *weight_role(arena *memory, const char *name)
{
    if (!strncmp(name, "blk.", 4) && strchr(name + 4, '.'))
        name = strchr(name + 4, '.') + 1;
    return arena_text(memory, name, strcspn(name, "."));
}

static bool same_kind(const profile_row *a, const profile_row *b)
{
    return !strcmp(a->name, b->name) && !strcmp(a->shape, b->shape) && !strcmp(a->weight, b->weight) &&
           !strcmp(a->device, b->device);
}

static int slowest_first(const void *a, const void *b)
{
    double a_us = ((const profile_row *)a)->us, b_us = ((const profile_row *)b)->us;
    return (a_us < b_us) - (a_us > b_us);
}

static bool sum_profile(bench *b, bench_result *r, error *err)
{
    arena *memory = &b->settings->memory;
    int step_count = 0;
    while (hearth_profile_at(b->model, step_count))
        step_count++;
    profile_row *rows = arena_alloc(memory, (size_t)step_count + 1, sizeof *rows);
    if (!rows)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < step_count; i++) {
        const hearth_step *step = hearth_profile_at(b->model, i);
        profile_row *fresh = &rows[r->profile_count], *row = rows;
        *fresh = (profile_row){.name = arena_text(memory, step->name, strlen(step->name)),
                               .shape = arena_text(memory, step->shape, strlen(step->shape)),
                               .device = arena_text(memory, step->device, strlen(step->device)),
                               .weight = weight_role(memory, step->weight)};
        if (!fresh->name || !fresh->shape || !fresh->device || !fresh->weight)
            return FAIL_NO_MEMORY(err);
        while (!same_kind(row, fresh))
            row++;
        r->profile_count += row == fresh;
        row->count++;
        row->bytes += (double)step->weight_bytes + r->test.sequences * (double)step->cache_bytes;
        row->us += step->total_us / b->runs;
    }
    qsort(rows, (size_t)r->profile_count, sizeof *rows, slowest_first);
    r->profile = rows;
    return true;
}

/* A repetition of its own, since timing each step slows the run. */
static bool take_profile(bench *b, bench_result *r, error *err)
{
    int64_t elapsed_us;
    hearth_profile_reset(b->model);
    if (!repeat(b, &r->test, r->test.reply, true, &elapsed_us, err))
        return false;
    r->profiled_run_us = (double)elapsed_us / b->runs;
    return sum_profile(b, r, err);
}

static bool measure(bench *b, const bench_test *t, bench_result *r, error *err)
{
    const settings *s = b->settings;
    int64_t *samples_us = arena_alloc(&b->settings->memory, (size_t)s->bench.repetitions, sizeof *samples_us);
    hearth_expert_counts *experts = arena_alloc(&b->settings->memory, (size_t)s->bench.repetitions, sizeof *experts);
    if (!samples_us || !experts)
        return FAIL_NO_MEMORY(err);
    *r = (bench_result){.test = *t, .samples_us = samples_us, .sample_count = s->bench.repetitions};
    r->experts = b->info->tiered_layers ? experts : NULL;
    int warm_up_steps = r->experts ? t->reply : MIN(t->reply, WARM_UP_STEPS); /* tiers have to learn */
    if (!s->bench.no_warmup && !repeat(b, t, warm_up_steps, false, samples_us, err))
        return false;
    for (int i = 0; i < r->sample_count; i++) {
        log_line(s->bench.progress ? LOG_INFO : LOG_DEBUG, "test %d of %d, repetition %d of %d",
                 (int)(t - b->tests) + 1, b->test_count, i + 1, r->sample_count);
        if (!repeat(b, t, t->reply, false, &samples_us[i], err))
            return false;
        experts[i] = b->experts;
    }
    r->runs = b->runs;
    return (!s->bench.profile || take_profile(b, r, err)) && find_limit(b, r, err);
}

static bool run_tests(bench *b, error *err)
{
    bench_result *results = arena_alloc(&b->settings->memory, (size_t)b->test_count, sizeof *results);
    if (!results)
        return FAIL_NO_MEMORY(err);
    int done = 0;
    while (done < b->test_count && measure(b, &b->tests[done], &results[done], err) &&
           bench_report(b->settings, b->model, &results[done], done == 0, err))
        done++;
    if (done)
        bench_report_end(b->settings, results, done);
    return done == b->test_count;
}

bool run_bench(settings *s, error *err)
{
    if (!complete_model_options(s, err) || !locate_model(s, err))
        return false;
    if (hearth_is_policy(s->model.path))
        return bench_policy(s, err);
    if (s->bench.views)
        log_line(LOG_NOTICE, "--views has no effect: the model is not a robot policy");
    s->bench.repetitions = s->bench.repetitions ? s->bench.repetitions : REPETITIONS;
    bench b = {.settings = s};
    bool ok = open_bench(&b, err) && run_tests(&b, err);
    hearth_close(b.model);
    return ok;
}
