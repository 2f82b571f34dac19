/* Requests, on the reference device, where no row's bits depend on how the rows were batched. */
#include "tiny.h"

#include <math.h>

enum { LONGEST = 512 };

typedef struct reply {
    int32_t tokens[LONGEST];
    int count;
    char text[3 * LONGEST + 1];
    size_t length;
    char stop[16];
    error failure;
    hearth_event last;
} reply;

static hearth_model *open_model(tiny_kind kind, int context, int sequences)
{
    return tiny_open(
        kind, (hearth_options){.device = "reference", .context = context, .sequences = sequences, .batch_rows = 32});
}

static hearth_request *submit(hearth_model *m, hearth_generate_options options)
{
    hearth_sampling usual = tiny_sampling(1);
    options.size = sizeof options;
    options.sampling = options.sampling ? options.sampling : &usual;
    error err;
    hearth_request *request = hearth_generate(m, &options, &err);
    assert_succeeds(request, err);
    return request;
}

static reply collect(hearth_request *request)
{
    reply r = {0};
    do {
        r.last = *hearth_wait(request, -1);
        if (r.last.token >= 0)
            r.tokens[r.count++] = r.last.token;
        memcpy(r.text + r.length, r.last.text, r.last.length + 1);
        r.length += r.last.length;
    } while (r.last.finish == HEARTH_RUNNING);
    if (r.last.stop)
        memcpy(r.stop, r.last.stop, strlen(r.last.stop) + 1);
    if (r.last.error)
        r.failure = *r.last.error;
    assert_int_equal(r.last.generated_tokens, r.count);
    assert_int_equal(hearth_wait(request, 0)->finish, r.last.finish);
    hearth_request_close(request);
    return r;
}

static reply ask(hearth_model *m, const int32_t *prompt, int count, int max_tokens)
{
    return collect(
        submit(m, (hearth_generate_options){.prompt = prompt, .prompt_count = count, .max_tokens = max_tokens}));
}

static void assert_same_tokens(const reply *a, const reply *b)
{
    assert_int_equal(a->count, b->count);
    assert_memory_equal(a->tokens, b->tokens, sizeof a->tokens);
}

static void expect_reuse(hearth_model *warm, hearth_model *cold, const int32_t *prompt, int count, int cached)
{
    reply reused = ask(warm, prompt, count, 1 + count % 7);
    reply fresh = collect(
        submit(cold, (hearth_generate_options){
                         .prompt = prompt, .prompt_count = count, .max_tokens = 1 + count % 7, .no_reuse = true}));
    assert_int_equal(reused.last.cached_tokens, cached);
    assert_int_equal(fresh.last.cached_tokens, 0);
    assert_int_equal(reused.last.prompt_tokens, count);
    assert_same_tokens(&reused, &fresh);
}

static void a_reused_prefix_equals_a_cold_run(void **unused)
{
    (void)unused;
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        hearth_model *warm = open_model(kind, 512, 1), *cold = open_model(kind, 512, 1);
        int32_t chat[160];
        tiny_tokens(1, chat, COUNT_OF(chat));
        collect(submit(warm, (hearth_generate_options){.prompt = chat, .prompt_count = 120, .prompt_only = true}));
        reply first = ask(warm, chat, 120, 10);
        assert_int_equal(first.last.cached_tokens, kind == TINY_LLAMA ? 119 : 112);

        memcpy(chat + 120, first.tokens, 10 * sizeof *chat);
        expect_reuse(warm, cold, chat, 153, kind == TINY_LLAMA ? 129 : 128); /* the next turn */
        expect_reuse(warm, cold, chat, 153, kind == TINY_LLAMA ? 152 : 145); /* regenerate */
        chat[30]++;
        expect_reuse(warm, cold, chat, 62, kind == TINY_LLAMA ? 30 : 0); /* an early edit */
        hearth_close(warm);
        hearth_close(cold);
    }
}

static void a_side_request_leaves_the_conversation_cached(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 512, 2);
    int32_t chat[100], side[60];
    tiny_tokens(1, chat, COUNT_OF(chat));
    tiny_tokens(2, side, COUNT_OF(side));
    memcpy(side, chat, 3 * sizeof *chat);
    ask(m, chat, 90, 1);
    ask(m, side, 60, 1);
    assert_int_equal(ask(m, chat, 100, 1).last.cached_tokens, 90);
    hearth_close(m);
}

typedef struct client {
    hearth_model *m;
    int32_t prompt[70];
    hearth_sampling sampling;
    reply got;
} client;

static void be_client(void *context)
{
    client *c = context;
    hearth_generate_options options = {.size = sizeof options, .prompt = c->prompt, .sampling = &c->sampling};
    options.prompt_count = 1 + 17 * c->sampling.seed;
    options.max_tokens = 70;
    hearth_request *request = hearth_generate(c->m, &options, NULL);
    c->got = (reply){0};
    for (const hearth_event *e; request && (e = hearth_wait(request, -1))->token >= 0;)
        c->got.tokens[c->got.count++] = e->token;
    hearth_request_close(request);
}

/* Five clients share three sequences and five pages, and most grow to need two or three. Some need all logits. */
static void crowded_requests_equal_each_alone(void **unused)
{
    (void)unused;
    const tiny_kind kinds[] = {TINY_LLAMA, TINY_QWEN35, TINY_GEMMA4};
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        hearth_model *m = open_model(kinds[k], 192, 3);
        client clients[5];
        thread *threads[5];
        for (int i = 0; i < 5; i++) {
            clients[i] = (client){.m = m, .sampling = tiny_sampling(4 - (uint32_t)i)};
            clients[i].sampling.top_k = i == 1 ? 0 : 10 * i + 5;
            clients[i].sampling.repeat_penalty = i % 2 ? 1 : 1.2f;
            tiny_tokens((uint64_t)i, clients[i].prompt, 70);
            threads[i] = thread_start(be_client, &clients[i], NULL);
        }
        for (int i = 0; i < 5; i++)
            thread_join(threads[i]);
        for (int i = 0; i < 5; i++) {
            reply crowded = clients[i].got;
            be_client(&clients[i]);
            assert_int_equal(crowded.count, 70);
            assert_same_tokens(&crowded, &clients[i].got);
        }
        hearth_close(m);
    }
}

static void nan_fails_only_its_own_request(void **unused)
{
    (void)unused;
    hearth_device devices[8];
    int device_count = hearth_devices(devices, COUNT_OF(devices));
    for (int i = 0; i < device_count * TINY_KINDS; i++) {
        hearth_model *m =
            tiny_open(i % TINY_KINDS, (hearth_options){.device = devices[i / TINY_KINDS].name, .sequences = 2});
        int32_t good[3], bad[5] = {5, TINY_NAN_TOKEN, 6, 7, 8};
        tiny_tokens(1, good, COUNT_OF(good));
        hearth_generate_options healthy = {.prompt = good, .prompt_count = 3, .max_tokens = 12, .no_reuse = true};
        reply alone = collect(submit(m, healthy));

        scheduler_pause(m->requests);
        hearth_request *failing = submit(m, (hearth_generate_options){.prompt = bad, .prompt_count = 5});
        hearth_request *beside = submit(m, healthy), *after = submit(m, healthy);
        scheduler_resume(m->requests);
        reply failed = collect(failing), neighbour = collect(beside), heir = collect(after);
        assert_int_equal(failed.last.finish, HEARTH_FINISH_FAILED);
        assert_int_equal(failed.count, 0);
        assert_contains(failed.failure.message, "NaN");
        assert_same_tokens(&neighbour, &alone);
        assert_same_tokens(&heir, &alone); /* it got the pages that the NaN was in */
        hearth_close(m);
    }
}

/* Makes the model spell `text`, of distinct bytes, and then end: each is favoured in turn, and penalized once used. */
static reply dictate(hearth_model *m, const char *text, hearth_generate_options options)
{
    hearth_bias biases[16];
    int count = 0;
    for (; text[count]; count++)
        biases[count] = (hearth_bias){TINY_FIRST_BYTE + (uint8_t)text[count], 2000 - 100 * (float)count};
    biases[count++] = (hearth_bias){TINY_END, 100};
    hearth_sampling s = tiny_sampling(1);
    s.biases = biases;
    s.bias_count = count;
    s.ignore_end = false;
    s.presence_penalty = 5000;
    options.sampling = &s;
    options.prompt = &(int32_t){TINY_BEGIN};
    options.prompt_count = 1;
    return collect(submit(m, options));
}

static void replies_end_where_they_should(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 64, 1);
    const struct {
        const char *said, *stop, *shown;
        int max_tokens;
        hearth_finish finish;
    } cases[] = {
        {"a\xe2\x82\xac!", "", "a\xe2\x82\xac!", 0, HEARTH_FINISH_END},
        {"a\xe2\x82\xac!", "", "a\xef\xbf\xbd", 3, HEARTH_FINISH_LIMIT},
        {"\xff-\xc3+", "", "\xef\xbf\xbd-\xef\xbf\xbd+", 0, HEARTH_FINISH_END},
        {"abcdef", "cde", "ab", 0, HEARTH_FINISH_STOP},
        {"abcdef", "cdx", "abcdef", 0, HEARTH_FINISH_END},
        {"abcdef", "cde", "abcd", 4, HEARTH_FINISH_LIMIT},
        {"a\xe2\x82\xac!", "\xe2\x82\xac", "a", 0, HEARTH_FINISH_STOP},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        reply r = dictate(
            m, cases[i].said,
            (hearth_generate_options){.stops = &cases[i].stop, .stop_count = 1, .max_tokens = cases[i].max_tokens});
        assert_string_equal(r.text, cases[i].shown);
        assert_int_equal(r.last.finish, cases[i].finish);
        assert_string_equal(r.stop, cases[i].finish == HEARTH_FINISH_STOP ? cases[i].stop : "");
    }
    assert_string_equal(dictate(m, "ab", (hearth_generate_options){.special = true}).text, "ab</s>");

    int32_t prompt[64];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    for (int count = 60; count <= 64; count += 4) {
        reply r = ask(m, prompt, count, 0);
        assert_int_equal(r.last.finish, HEARTH_FINISH_CONTEXT);
        assert_int_equal(r.count, 65 - count);
    }
    hearth_close(m);
}

static char *unbanned_text(hearth_model *m, const int32_t *prompt, const char *banned, reply *out)
{
    hearth_sampling s = tiny_sampling(3);
    s.banned = &banned;
    s.banned_count = banned != NULL;
    hearth_rules rules = {sizeof rules, "root ::= [a-c]*"};
    *out = collect(
        submit(m, (hearth_generate_options){
                      .prompt = prompt, .prompt_count = 30, .max_tokens = 40, .sampling = &s, .rules = &rules}));
    return out->text;
}

/* After each rewind the caches must be as if the tokens had never run, so the chances are those of a cold run. */
static void a_banned_string_rewinds_every_kind_of_model(void **unused)
{
    (void)unused;
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        /* A checkpoint rounds the reference's doubles to floats, which could tip the rounding of an f16 cell. */
        hearth_model *m = tiny_open(
            kind, (hearth_options){.device = "reference", .key_type = "f32", .value_type = "f32", .batch_rows = 32});
        int32_t tokens[70];
        tiny_tokens(2, tokens, 30);
        reply plain, steered;
        char banned[4] = "";
        memcpy(banned, unbanned_text(m, tokens, NULL, &plain) + 20, 3);
        assert_null(strstr(unbanned_text(m, tokens, banned, &steered), banned));
        assert_int_equal(steered.length, 40);

        memcpy(tokens + 30, steered.tokens, 40 * sizeof *tokens);
        hearth_event ends[2];
        for (int cold = 0; cold < 2; cold++) {
            hearth_request *r = submit(
                m, (hearth_generate_options){
                       .prompt = tokens, .prompt_count = 70, .max_tokens = 1, .no_reuse = cold, .chances = true});
            ends[cold] = *hearth_wait(r, -1);
            while (hearth_wait(r, -1)->finish == HEARTH_RUNNING)
                ;
            hearth_request_close(r);
        }
        assert_int_equal(ends[0].cached_tokens, kind == TINY_LLAMA ? 69 : 68);
        assert_true(ends[0].log_probability < 0);
        assert_true(fabsf(ends[0].log_probability - ends[1].log_probability) <= 1e-6f); /* the steps differ */
        hearth_close(m);
    }
}

static void events_tell_of_progress_and_chances(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 512, 1);
    int32_t prompt[100];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    hearth_rules rules = {sizeof rules, .reasoning_end = "!", .reasoning_is_open = true};
    hearth_request *r = submit(m, (hearth_generate_options){.prompt = prompt,
                                                            .prompt_count = 100,
                                                            .max_tokens = 6,
                                                            .rules = &rules,
                                                            .reasoning_tokens = 2,
                                                            .reasoning_message = "ok",
                                                            .top_chances = 3,
                                                            .progress = true});
    const hearth_event *e;
    int read_tokens = -1;
    for (; (e = hearth_wait(r, -1))->token < 0; read_tokens = e->read_tokens) {
        assert_int_equal(e->finish, HEARTH_RUNNING);
        assert_int_equal(e->sequence, 0);
        assert_true(e->read_tokens > read_tokens && e->length == 0);
    }
    assert_int_equal(read_tokens, 100);
    for (int i = 0; i < 6; i++, e = hearth_wait(r, -1)) {
        bool is_forced = i >= 2 && i < 5;
        assert_int_equal(e->generated_tokens, i + 1);
        assert_int_equal(e->top_count, is_forced ? 1 : 3);
        assert_true(e->top[0].log_probability >= e->log_probability);
        assert_true(is_forced ? e->token == TINY_FIRST_BYTE + "ok!"[i - 2] : e->log_probability < 0);
    }
    assert_int_equal(e->finish, HEARTH_FINISH_LIMIT);
    hearth_request_close(r);
    hearth_close(m);
}

static void cancel_at_once(void *context)
{
    hearth_cancel(*(hearth_request **)context);
}

static void cancelling_stops_within_a_step(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 512, 1);
    hearth_generate_options options = {.prompt = &(int32_t){TINY_BEGIN}, .prompt_count = 1};
    scheduler_pause(m->requests);
    hearth_request *queued = submit(m, options), *running;
    hearth_request_close(submit(m, options));
    options.notify = cancel_at_once;
    options.notify_context = &running;
    running = submit(m, options);
    assert_null(hearth_wait(queued, 0));
    assert_null(hearth_wait(queued, 1000));
    hearth_cancel(queued);
    scheduler_resume(m->requests);

    reply never = collect(queued), once = collect(running);
    assert_int_equal(never.last.finish, HEARTH_FINISH_CANCELLED);
    assert_int_equal(never.last.sequence, -1);
    assert_int_equal(once.last.finish, HEARTH_FINISH_CANCELLED);
    assert_int_equal(once.count, 1);
    hearth_close(m);
}

typedef struct race {
    int streamed, streamed_before_prompt;
} race;

static void count_streamed(void *context)
{
    ((race *)context)->streamed++;
}

static void note_prompt_done(void *context)
{
    race *r = context;
    r->streamed_before_prompt = r->streamed;
}

static void a_long_prompt_does_not_freeze_a_stream(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 512, 2);
    int32_t prompt[160];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    race r = {0};
    scheduler_pause(m->requests);
    hearth_request *reading = submit(m, (hearth_generate_options){.prompt = prompt,
                                                                  .prompt_count = 160,
                                                                  .prompt_only = true,
                                                                  .notify = note_prompt_done,
                                                                  .notify_context = &r});
    hearth_request *stream = submit(
        m, (hearth_generate_options){
               .prompt = prompt, .prompt_count = 1, .max_tokens = 30, .notify = count_streamed, .notify_context = &r});
    scheduler_resume(m->requests);
    collect(stream);
    collect(reading);
    assert_int_equal(r.streamed_before_prompt, 160 / 16);
    hearth_close(m);
}

static void bad_requests_are_refused_at_once(void **unused)
{
    (void)unused;
    hearth_model *m = open_model(TINY_LLAMA, 100, 1);
    int32_t prompt[101] = {0};
    hearth_sampling hot = tiny_sampling(1);
    hot.temperature = NAN;
    const size_t size = sizeof(hearth_generate_options);
    const struct {
        hearth_generate_options options;
        hearth_status status;
        const char *message;
    } cases[] = {
        {{size, prompt, 101}, HEARTH_TOO_LONG, "prompt (101 tokens) exceeds the available context size (100 tokens)"},
        {{size, prompt, 0}, HEARTH_INVALID, "empty"},
        {{size, &(int32_t){-1}, 1}, HEARTH_INVALID, "token -1"},
        {{size, prompt, 1, .sampling = &hot}, HEARTH_INVALID, "temperature"},
        {{size, prompt, 1, .stop_count = 5000}, HEARTH_INVALID, "the limit is 1024"},
        {{size, prompt, 1, .slot = 2}, HEARTH_INVALID, "no slot 1"},
        {{size, prompt, 1, .least_reuse = -1}, HEARTH_INVALID, "least_reuse"},
        {{0, prompt, 1}, HEARTH_INVALID, "size"},
    };
    error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(hearth_generate(m, &cases[i].options, &err));
        assert_int_equal(err.status, cases[i].status);
        assert_contains(err.message, cases[i].message);
    }

    scheduler_pause(m->requests);
    for (int i = 0; i < MAX_WAITING + 1; i++)
        hearth_request_close(submit(m, (hearth_generate_options){.prompt = prompt, .prompt_count = 1}));
    assert_null(hearth_generate(m, &(hearth_generate_options){size, prompt, 1}, &err));
    assert_int_equal(err.status, HEARTH_BUSY);
    scheduler_resume(m->requests);
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reused_prefix_equals_a_cold_run),
        cmocka_unit_test(a_side_request_leaves_the_conversation_cached),
        cmocka_unit_test(crowded_requests_equal_each_alone),
        cmocka_unit_test(nan_fails_only_its_own_request),
        cmocka_unit_test(replies_end_where_they_should),
        cmocka_unit_test(a_banned_string_rewinds_every_kind_of_model),
        cmocka_unit_test(events_tell_of_progress_and_chances),
        cmocka_unit_test(cancelling_stops_within_a_step),
        cmocka_unit_test(a_long_prompt_does_not_freeze_a_stream),
        cmocka_unit_test(bad_requests_are_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
