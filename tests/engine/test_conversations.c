/* Remembered conversations against a cold engine, on the reference with float weights and caches, where a stale state
 * cannot hide in rounding. tests/state/test_memory.c tries budgets and files harder, without a model. */
#include "support/scratch.h"

#include "base/random.h"
#include "engine/engine.h"
#include "tiny.h"

#include <math.h>

enum { CONTEXT = 448, REPLY = 12, TOP = 8 };

typedef struct answer {
    int32_t tokens[CONTEXT];
    float chances[CONTEXT][TOP];
    int count;
    hearth_event last;
} answer;

static hearth_model *open_exact(tiny_kind kind, hearth_options options)
{
    options.device = "reference";
    options.key_type = options.key_type ? options.key_type : "f32";
    options.value_type = "f32";
    options.context = options.context ? options.context : CONTEXT;
    options.batch_rows = 48;
    return tiny_open_floats(kind, options);
}

static hearth_request *submit(hearth_model *m, const int32_t *prompt, int count, hearth_generate_options options)
{
    hearth_sampling sampling = tiny_sampling(1);
    options.size = sizeof options, options.sampling = &sampling;
    options.prompt = prompt, options.prompt_count = (size_t)count;
    options.max_tokens = options.max_tokens ? options.max_tokens : 2;
    options.chances = true, options.top_chances = TOP;
    error err;
    hearth_request *request = hearth_generate(m, &options, &err);
    assert_succeeds(request, err);
    return request;
}

static answer collect(hearth_request *request)
{
    answer a = {0};
    while ((a.last = *hearth_wait(request, -1)).finish == HEARTH_RUNNING) {
        for (int i = 0; i < TOP; i++)
            a.chances[a.count][i] = a.last.top[i].log_probability;
        a.tokens[a.count++] = a.last.token;
    }
    assert_int_equal(a.last.finish, HEARTH_FINISH_LIMIT);
    hearth_request_close(request);
    return a;
}

static answer ask(hearth_model *m, const int32_t *prompt, int count, hearth_generate_options options)
{
    return collect(submit(m, prompt, count, options));
}

static int cached(hearth_model *m, const int32_t *prompt, int count)
{
    return ask(m, prompt, count, (hearth_generate_options){0}).last.cached_tokens;
}

static void assert_near(const float chances[TOP], const float others[TOP], float bound)
{
    for (int i = 0; i < TOP; i++)
        assert_true(fabsf(chances[i] - others[i]) < bound);
}

static void expect_cold_answer(hearth_model *cold, const int32_t *prompt, int count, const answer *warm)
{
    answer fresh = ask(cold, prompt, count, (hearth_generate_options){.no_reuse = true, .max_tokens = warm->count});
    assert_int_equal(fresh.last.cached_tokens, 0);
    assert_memory_equal(fresh.tokens, warm->tokens, sizeof fresh.tokens);
    for (int i = 0; i < warm->count; i++)
        assert_near(fresh.chances[i], warm->chances[i], 2e-5f);
}

static int below(uint64_t *seed, int limit)
{
    return (int)(random_bits(seed) % (uint64_t)limit);
}

/* Three chats outgrow the caches, and the smaller budgets. */
static void wander(tiny_kind kind, hearth_options options, uint64_t seed)
{
    hearth_model *warm = open_exact(kind, options), *cold = open_exact(kind, (hearth_options){.cache_ram_mib = -1});
    int32_t chats[3][CONTEXT] = {0};
    int lengths[3] = {0}, reused = 0;
    for (int turn = 0; turn < 16; turn++) {
        int which = below(&seed, 3), *length = &lengths[which], action = below(&seed, 6);
        if (action == 0) { /* branch off another chat */
            int from = below(&seed, 3);
            memmove(chats[which], chats[from], sizeof chats[0]);
            *length = lengths[from];
        } else if (action == 1 && *length) { /* edit */
            tiny_tokens(random_bits(&seed), chats[which] + below(&seed, *length), 1);
        } else if (action == 2) {
            hearth_close(warm);
            warm = open_exact(kind, options);
        }
        if (*length > 200 || !below(&seed, 4)) /* go back, most often into the last reply */
            *length -= below(&seed, 1 + MIN(*length, below(&seed, 2) ? REPLY + 8 : *length));
        int more = *length ? below(&seed, 40) : 70;
        tiny_tokens(random_bits(&seed), chats[which] + *length, more);
        *length += more;
        answer a = ask(warm, chats[which], *length, (hearth_generate_options){.max_tokens = 1 + below(&seed, REPLY)});
        expect_cold_answer(cold, chats[which], *length, &a);
        reused += a.last.cached_tokens;
        memcpy(chats[which] + *length, a.tokens, (size_t)a.count * sizeof *a.tokens);
        *length += a.count;
    }
    assert_true(reused > 200);
    hearth_close(warm);
    hearth_close(cold);
}

static void edits_branches_evictions_and_restarts_agree_with_a_cold_engine(void **unused)
{
    (void)unused;
    static const tiny_kind kinds[] = {TINY_LLAMA,    TINY_QWEN35, TINY_GEMMA4_SHARED,
                                      TINY_QWEN4EXP, TINY_GLM5,   TINY_DEEPSEEK4};
    const char *rounds = getenv("HEARTH_SOAK_ROUNDS");
    for (size_t i = 0; i < COUNT_OF(kinds) * (rounds ? strtoul(rounds, NULL, 10) : 4); i++) {
        size_t round = i / COUNT_OF(kinds);
        wander(kinds[i % COUNT_OF(kinds)],
               (hearth_options){.context = 256,
                                .sequences = 1 + (int)(round % 2),
                                .cache_ram_mib = round % 3 == 2 ? -1 : 1,
                                .cache_folder = "cache",
                                .cache_disk_mib = round % 4 == 3 ? 1 : 8},
               i);
    }
}

static void requests_with_one_prompt_read_it_once(void **unused)
{
    (void)unused;
    int32_t prompt[100];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        hearth_model *m = open_exact(kind, (hearth_options){.sequences = 3});
        hearth_request *requests[3];
        scheduler_pause(m->requests); /* so that they arrive together */
        for (int i = 0; i < 3; i++)
            requests[i] = submit(m, prompt, 100, (hearth_generate_options){.max_tokens = 5});
        scheduler_resume(m->requests);
        answer first = collect(requests[0]);
        for (int i = 1; i < 3; i++) {
            answer next = collect(requests[i]);
            assert_in_range(next.last.cached_tokens, 92, 99);
            assert_near(first.chances[4], next.chances[4], 2e-5f);
        }
        hearth_close(m);
    }
}

static void whatever_changes_the_caches_changes_their_key(void **unused)
{
    (void)unused;
    static const char *const epsilon = "llama.attention.layer_norm_rms_epsilon=float:0.01";
    const hearth_options changes[] = {{0},
                                      {.key_type = "f16"},
                                      {.rope_base = 10001},
                                      {.rope_scaling = "linear", .rope_factor = 2},
                                      {.rope_scaling = "yarn", .rope_factor = 2},
                                      {.overrides = &epsilon, .override_count = 1}};
    int32_t prompt[20];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    for (size_t i = 0; i < 2 * COUNT_OF(changes); i++) {
        hearth_options options = changes[i % COUNT_OF(changes)];
        options.cache_folder = "cache";
        options.context = i < COUNT_OF(changes) ? 64 : 128; /* which changes nothing */
        hearth_model *m = open_exact(TINY_LLAMA, options);
        assert_int_equal(cached(m, prompt, 20), i < COUNT_OF(changes) ? 0 : 19);
        hearth_close(m);
    }
    hearth_model *others =
        tiny_open(TINY_LLAMA, (hearth_options){.key_type = "f32", .value_type = "f32", .cache_folder = "cache"});
    assert_int_equal(cached(others, prompt, 20), 0);
    hearth_close(others);
}

static void a_saved_conversation_opens_on_another_device(void **unused)
{
    (void)unused;
    int32_t prompt[90];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        hearth_model *from = open_exact(kind, (hearth_options){0});
        hearth_model *to =
            tiny_open_floats(kind, (hearth_options){.key_type = "f32", .value_type = "f32", .sequences = 2});
        answer before = ask(from, prompt, 90, (hearth_generate_options){0});
        error err;
        hearth_saved saved = {0};
        assert_succeeds(hearth_save(from, 0, "saved", NULL, &err) && hearth_restore(to, 1, "saved", &saved, &err), err);
        assert_int_equal(saved.tokens, 91);
        answer after = ask(to, prompt, 90, (hearth_generate_options){0});
        assert_in_range(after.last.cached_tokens, 82, 89);
        assert_near(before.chances[0], after.chances[0], 1e-2f);
        assert_false(hearth_save(from, 1, "saved", NULL, &err));
        assert_contains(err.message, "no sequence 1");
        hearth_close(from);
        hearth_close(to);
    }
}

static void saving_leaves_rows_that_were_run_by_hand(void **unused)
{
    (void)unused;
    int32_t prompt[40];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    hearth_model *m = open_exact(TINY_QWEN35, (hearth_options){0});
    cached(m, prompt, 40);
    hearth_batch rows = {
        .size = sizeof rows, .spans = &(hearth_span){.tokens = prompt + 1, .count = 9}, .span_count = 1};
    error err;
    assert_succeeds(hearth_evaluate(m, &rows, NULL, &err) && hearth_save(m, 0, "saved", NULL, &err), err);
    assert_succeeds(hearth_rollback(m, 0, 9, &err), err);

    hearth_model *cold = open_exact(TINY_QWEN35, (hearth_options){0});
    answer after = ask(m, prompt, 40, (hearth_generate_options){0});
    assert_int_equal(after.last.cached_tokens, 32);
    expect_cold_answer(cold, prompt, 40, &after);
    hearth_close(m);
    hearth_close(cold);
}

/* In a model of one layer a cell depends only on its token and position, so moving it is exact. */
static hearth_model *open_one_layer(int context)
{
    return tiny_open_one_layer(
        (hearth_options){.device = "reference", .key_type = "f32", .value_type = "f32", .context = context});
}

static void cells_move_up_when_a_client_drops_old_messages(void **unused)
{
    (void)unused;
    hearth_model *warm = open_one_layer(256), *cold = open_one_layer(256);
    int32_t chat[300];
    tiny_tokens(1, chat, COUNT_OF(chat));
    cached(warm, chat, 250);
    for (int turn = 0; turn < 2; turn++) {
        memmove(chat + 10, chat + 35, (size_t)(265 - 25 * turn) * sizeof *chat);
        answer moved = ask(warm, chat, 250, (hearth_generate_options){.least_reuse = 32});
        assert_in_range(moved.last.cached_tokens, 225, 226);
        expect_cold_answer(cold, chat, 250, &moved);
    }
    assert_int_equal(cached(warm, chat, 250), 10); /* only who asks gets moved cells */
    hearth_close(warm);
    hearth_close(cold);

    hearth_model *recurrent = open_exact(TINY_QWEN35, (hearth_options){0});
    assert_false(hearth_describe(recurrent)->can_shift);
    cached(recurrent, chat, 100);
    assert_int_equal(ask(recurrent, chat + 5, 100, (hearth_generate_options){.least_reuse = 8}).last.cached_tokens, 0);
    hearth_close(recurrent);
}

typedef struct race {
    int leader_events, follower_began_after;
} race;

static void count_leader(void *context)
{
    ((race *)context)->leader_events++;
}

static void note_follower(void *context)
{
    race *r = context;
    r->follower_began_after = r->follower_began_after ? r->follower_began_after : r->leader_events;
}

static void nobody_waits_for_moved_cells_that_are_of_no_use(void **unused)
{
    (void)unused;
    hearth_model *m = tiny_open_one_layer((hearth_options){.context = 1024, .sequences = 2, .batch_rows = 16});
    int32_t chat[400];
    tiny_tokens(1, chat, COUNT_OF(chat));
    cached(m, chat, 100);
    race r = {0};
    hearth_generate_options options = {.progress = true, .notify = count_leader, .notify_context = &r};
    options.least_reuse = 32;
    scheduler_pause(m->requests);
    hearth_request *leader = submit(m, chat + 20, 300, options);
    options.least_reuse = 0, options.notify = note_follower;
    hearth_request *follower = submit(m, chat + 20, 300, options);
    scheduler_resume(m->requests);
    hearth_event last;
    while ((last = *hearth_wait(leader, -1)).finish == HEARTH_RUNNING)
        ;
    while (hearth_wait(follower, -1)->finish == HEARTH_RUNNING)
        ;
    hearth_request_close(leader);
    hearth_request_close(follower);
    hearth_close(m);
    assert_in_range(last.cached_tokens, 80, 81);
    assert_int_equal(r.follower_began_after, 1);
}

static void a_prompt_that_is_not_to_be_reused_is_still_read_only_once(void **unused)
{
    (void)unused;
    task t = {&(job){.tokens = (const int32_t[]){1, 2, 3}, .count = 3, .prompt_count = 3, .no_reuse = true}};
    assert_true(task_wish(&t, NULL).no_reuse);
    task_update(&t, CONTEXT); /* as after a banned string at the start of the reply */
    assert_false(task_wish(&t, NULL).no_reuse);
}

static void a_full_context_drops_its_older_half(void **unused)
{
    (void)unused;
    hearth_model *warm = open_one_layer(128), *cold = open_one_layer(128);
    int32_t chat[400];
    tiny_tokens(1, chat, 100);
    answer shifted = ask(warm, chat, 100, (hearth_generate_options){.shift = true, .shift_keep = 8, .max_tokens = 300});
    assert_true(shifted.count == 300 && shifted.last.shifted);
    memcpy(chat + 100, shifted.tokens, 300 * sizeof *chat);

    /* With 129 tokens, 8 and the last 60 stay; so it goes every 61 tokens. */
    for (int count = 129; count < 400; count += 61) {
        int32_t held[68];
        memcpy(held, chat, 8 * sizeof *chat);
        memcpy(held + 8, chat + count - 60, 60 * sizeof *chat);
        answer fresh = ask(cold, held, 68, (hearth_generate_options){.no_reuse = true});
        assert_near(fresh.chances[0], shifted.chances[count - 100], 2e-5f);
    }
    hearth_close(warm);
    hearth_close(cold);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(edits_branches_evictions_and_restarts_agree_with_a_cold_engine),
        scratch_test(requests_with_one_prompt_read_it_once),
        scratch_test(whatever_changes_the_caches_changes_their_key),
        scratch_test(a_saved_conversation_opens_on_another_device),
        scratch_test(saving_leaves_rows_that_were_run_by_hand),
        scratch_test(cells_move_up_when_a_client_drops_old_messages),
        scratch_test(nobody_waits_for_moved_cells_that_are_of_no_use),
        scratch_test(a_prompt_that_is_not_to_be_reused_is_still_read_only_once),
        scratch_test(a_full_context_drops_its_older_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
