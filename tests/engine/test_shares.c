/* Shares: where a model is cut for devices of chosen sizes, that they work at once, and what a failure of one does. */
#include "tiny.h"

#include <stdio.h>

enum { MIB = 1 << 20, PATIENCE_US = 60000000, PROMPT = 200, REPLY = 6 };

/* ---- Cuts ---- */

static void shares_follow_their_sizes(void **unused)
{
    (void)unused;
    cut_point cuts[13];
    for (int i = 0; i <= 12; i++)
        cuts[i] = (cut_point){i, i, i < 12 ? i : 16, i < 12 ? i : 13}; /* the head is as large as four layers */
    const struct {
        double sizes[3];
        split_measure by;
        int first, second;
    } cases[] = {
        {{1, 1, 1}, SPLIT_LAYERS, 4, 8},  {{2, 1, 1}, SPLIT_BYTES, 7, 11},        {{1, 1, 2}, SPLIT_BYTES, 4, 8},
        {{1, 4, 1}, SPLIT_LAYERS, 2, 10}, {{1e-6, 1, 1e-6}, SPLIT_LAYERS, 1, 11}, {{5, 4, 4}, SPLIT_WORK, 5, 9},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int chosen[4];
        assert_true(split_choose(cuts, 13, cases[i].sizes, 3, cases[i].by, chosen, NULL));
        assert_memory_equal(chosen, ((int[]){0, cases[i].first, cases[i].second, 12}), sizeof chosen);
    }
}

/* Round numbers: 1,000 MiB for each attention step, 1 MiB for each page, and for a GPU named "fat" 2,500 besides. */
static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)err;
    *need = (memory_need){.buffer_bytes = strcmp(b->device.name, "fat") ? 0 : (size_t)2500 * MIB};
    for (int i = 0; i < p->step_count; i++)
        need->weight_bytes += p->steps[i].kind == STEP_ATTEND ? (size_t)1000 * MIB : 0;
    need->cache_bytes = (size_t)p->cache_count * (size_t)limits->pages[0] * MIB;
    return true;
}

static backend device_of(const char *name, size_t mib, int prompt_rows)
{
    backend b = {{.free_bytes = mib * MIB, .is_gpu = strcmp(name, "CPU") != 0}, .prompt_rows = prompt_rows};
    snprintf(b.device.name, sizeof b.device.name, "%s", name);
    b.measure = measure;
    return b;
}

/* "A:2 B:2 CPU:0, 4096 tokens, 128 rows" */
static void expect_division(backend first, backend second, placement_wish wish, const char *expected)
{
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.load = HEARTH_LOAD_HEADER});
    backend host = device_of("CPU", 64000, 512);
    wish.whole = m->network->plan;
    wish.layers = TINY_LAYERS;
    wish.trained_context = TINY_CONTEXT;
    wish.host = &host;
    wish.sequences = 1;
    wish.quiet = true;
    placement p = {0};
    error err;
    division *d = division_open(NULL, NULL, &(division_wish){wish, (backend *[]){&first, &second}, 2, .must_fit = true},
                                &p, &err);
    bytes said = {0};
    for (int i = 0; i < p.use_count; i++)
        bytes_format(&said, "%s%s:%d", i ? " " : "", p.uses[i].device.name, p.uses[i].layers);
    bytes_format(&said, ", %d tokens, %d rows", p.context, p.limits.rows);
    assert_contains(d ? said.data : err.message, expected);
    bytes_free(&said);
    division_close(d);
    hearth_close(m);
}

static void each_share_is_placed_on_its_own_device(void **unused)
{
    (void)unused;
    backend small = device_of("A", 2400, 256), large = device_of("B", 7200, 128), other = device_of("C", 2400, 256);
    placement_wish brief = {.context = 64};
    expect_division(small, large, brief, "A:1 B:3 CPU:0, 64 tokens, 64 rows");
    expect_division(small, large, (placement_wish){0}, "A:1 B:3 CPU:0, 32768 tokens, 128 rows");
    expect_division(small, device_of("C", 2600, 256), (placement_wish){0}, "A:2 C:2 CPU:0, 4096 tokens");
    expect_division(small, other, (placement_wish){.context = 32768}, "A:1 C:1 CPU:2");
    expect_division(small, other, (placement_wish){.context = 64, .device_layers = 2}, "A:1 C:1 CPU:2");
    expect_division(small, other, (placement_wish){.context = 32768, .device_layers = 99}, "A is short of");
    expect_division(device_of("CPU", 64000, 512), large, brief, "CPU:1 B:3"); /* a GPU is filled first */
    expect_division(device_of("fat", 4000, 128), device_of("B", 4000, 128), brief, "fat:1 B:3 CPU:0");
    expect_division(large, large, brief, "B:2 B:2");
    expect_division(small, small, brief, "A:1 A:1 CPU:2"); /* one card has its memory once */
}

/* ---- Two lanes, each with a hand on its runs ---- */

static struct {
    monitor *lock;
    bool (*run)(program *compiled, const batch *work, results *out, error *err);
    int begun[2];
    int held_run;   /* the second lane does not begin this one before the first has begun the next */
    int failed_run; /* of the second lane */
    bool has_overlapped;
} hands;

static bool run_first(program *compiled, const batch *work, results *out, error *err)
{
    monitor_lock(hands.lock);
    hands.begun[0]++;
    monitor_wake_all(hands.lock);
    monitor_unlock(hands.lock);
    return hands.run(compiled, work, out, err);
}

static bool run_second(program *compiled, const batch *work, results *out, error *err)
{
    monitor_lock(hands.lock);
    int number = ++hands.begun[1];
    for (int64_t end_us = clock_us() + PATIENCE_US; number == hands.held_run && clock_us() < end_us;) {
        if ((hands.has_overlapped = hands.begun[0] > number))
            break;
        monitor_wait(hands.lock, PATIENCE_US);
    }
    monitor_unlock(hands.lock);
    return number == hands.failed_run ? FAIL(err, HEARTH_IO, "a planned failure") : hands.run(compiled, work, out, err);
}

static hearth_model *open_in_two(tiny_kind kind, int held_run, int failed_run)
{
    hearth_model *m = tiny_open(
        kind, (hearth_options){.device = "reference,reference", .sequences = 4, .batch_rows = 32, .context = 1024});
    hands.run = m->devices.each[0]->run;
    hands.begun[0] = hands.begun[1] = 0;
    hands.held_run = held_run;
    hands.failed_run = failed_run;
    hands.has_overlapped = false;
    m->devices.each[0]->run = run_first;
    m->devices.each[1]->run = run_second;
    return m;
}

typedef struct reply {
    int32_t tokens[REPLY];
    hearth_finish finish;
    int cached;
} reply;

static hearth_request *submit(hearth_model *m, uint64_t seed, int count)
{
    int32_t prompt[PROMPT];
    tiny_tokens(seed, prompt, count);
    hearth_sampling sampling = tiny_sampling(1);
    hearth_generate_options options = {sizeof options, prompt, (size_t)count, REPLY, .sampling = &sampling};
    hearth_request *request = hearth_generate(m, &options, NULL);
    assert_non_null(request);
    return request;
}

static reply collect(hearth_request *request)
{
    reply r = {0};
    for (int count = 0; r.finish == HEARTH_RUNNING;) {
        const hearth_event *event = hearth_wait(request, -1);
        if (event->token >= 0)
            r.tokens[count++] = event->token;
        r.finish = event->finish;
        r.cached = event->cached_tokens;
        if (event->error)
            assert_contains(event->error->message, "a planned failure");
    }
    hearth_request_close(request);
    return r;
}

static void expect_usual_reply(tiny_kind kind, uint64_t seed, int count, reply got)
{
    hearth_model *whole = tiny_open(kind, (hearth_options){.device = "reference"});
    reply expected = collect(submit(whole, seed, count));
    hearth_close(whole);
    assert_int_equal(got.finish, HEARTH_FINISH_LIMIT);
    assert_memory_equal(got.tokens, expected.tokens, sizeof got.tokens);
}

static void chunks_of_a_prompt_overlap(void **unused)
{
    (void)unused;
    hearth_model *m = open_in_two(TINY_GEMMA4, 2, 0);
    expect_usual_reply(TINY_GEMMA4, 1, PROMPT, collect(submit(m, 1, PROMPT)));
    assert_true(hands.has_overlapped);
    hearth_close(m);
}

static void groups_of_replies_overlap(void **unused)
{
    (void)unused;
    hearth_model *m = open_in_two(TINY_QWEN35, 6, 0);
    hearth_request *requests[4];
    scheduler_pause(m->requests);
    for (int i = 0; i < 4; i++)
        requests[i] = submit(m, (uint64_t)i, 3);
    scheduler_resume(m->requests);
    for (int i = 0; i < 4; i++)
        expect_usual_reply(TINY_QWEN35, (uint64_t)i, 3, collect(requests[i]));
    assert_true(hands.has_overlapped);
    hearth_close(m);
}

/* By then the memory has been told of later chunks, whose cells in the second lane were never written. */
static void a_failed_chunk_is_not_remembered(void **unused)
{
    (void)unused;
    for (tiny_kind kind = TINY_LLAMA; kind <= TINY_QWEN35; kind++) {
        hearth_model *m = open_in_two(kind, 0, 3);
        assert_int_equal(collect(submit(m, 1, PROMPT)).finish, HEARTH_FINISH_FAILED);
        reply again = collect(submit(m, 1, PROMPT));
        assert_int_equal(again.cached, 0);
        expect_usual_reply(kind, 1, PROMPT, again);
        hearth_close(m);
    }
}

static void a_lagging_failure_is_a_later_steps(void **unused)
{
    (void)unused;
    hearth_model *m = open_in_two(TINY_LLAMA, 1, 1);
    int32_t tokens[8];
    tiny_tokens(1, tokens, 8);
    hearth_span own = {.tokens = tokens, .count = 8};
    hearth_batch rows = {sizeof rows, &own, 1, .may_lag = true};
    error err;
    assert_succeeds(hearth_evaluate(m, &rows, NULL, &err), err);
    own = (hearth_span){1, tokens, 8, .wanted = 1};
    assert_false(hearth_evaluate(m, &rows, NULL, &err));
    assert_contains(err.message, "a planned failure");
    assert_true(hands.has_overlapped);
    assert_int_equal(state_length(runner_state(m->steps), 0) + state_length(runner_state(m->steps), 1), 0);
    assert_succeeds(hearth_evaluate(m, &rows, NULL, &err), err);
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_their_sizes),        cmocka_unit_test(each_share_is_placed_on_its_own_device),
        cmocka_unit_test(chunks_of_a_prompt_overlap),       cmocka_unit_test(groups_of_replies_overlap),
        cmocka_unit_test(a_failed_chunk_is_not_remembered), cmocka_unit_test(a_lagging_failure_is_a_later_steps),
    };
    hands.lock = monitor_open(NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    monitor_close(hands.lock);
    return failures;
}
