/* Whole replies from scripted logits: banned strings, grammars, triggers and the reasoning budget. */
#include "fixture.h"

#include "base/random.h"
#include "sample/composer.h"

#include <math.h>

enum { LONGEST = 300 };

typedef struct play {
    /* Replies that the model would like to give, the best first, with '|' between tokens. A '*' is any token.
     * Off all of these it ends the reply. With none, its logits depend on the reply at random. */
    const char *wishes[16];
    const char *banned[4], *triggers[2], *stops[2];
    hearth_rules rules;
    hearth_generate_options options;
    const hearth_sampling *sampling; /* default: the best token */
    int candidates;                  /* default: as wanted */
} play;

typedef struct outcome {
    hearth_finish finish;
    error failure;
    int32_t tokens[LONGEST];
    float log_probabilities[LONGEST];
    int count, steps, rewinds, fetches, most_held;
    char text[8 * LONGEST];
} outcome;

static const word_list *vocabulary;
static sampler_scratch *scratch;

static int32_t wished_token(const char *wish, const int32_t *reply, int count)
{
    for (int i = 0; *wish; i++) {
        char text[16] = "";
        size_t length = strcspn(wish, "|");
        memcpy(text, wish, length);
        if (i == count)
            return *text == '*' ? -1 : token_of(text);
        if (*text != '*' && token_of(text) != reply[i])
            break;
        wish += length + (wish[length] == '|');
    }
    return -1;
}

static void write_logits(const play *p, const int32_t *reply, int count, float *logits)
{
    static const char *const likely[] = {"a", "b", "c", "A", "ab", "abc", "bc", "AB", "ca", "aab"};
    uint64_t seed = 0;
    for (int i = 0; i < count; i++)
        seed = seed * 1009 + (uint64_t)reply[i];
    for (int id = 0; id < SMALL; id++)
        logits[id] = (float)(-20 - random_unit(&seed));
    for (size_t i = 0; !p->wishes[0] && i < COUNT_OF(likely); i++)
        logits[token_of(likely[i])] = (float)(2 * random_unit(&seed));
    logits[END_TOKEN] = p->wishes[0] ? 0 : -INFINITY;
    for (int i = 0; p->wishes[i]; i++) {
        int32_t token = wished_token(p->wishes[i], reply, count);
        if (token >= 0)
            logits[token] = fmaxf(logits[token], 100 - 5 * (float)i);
    }
}

static int count_texts(const char *const *texts)
{
    int count = 0;
    while (texts[count])
        count++;
    return count;
}

static composer *open_play(const play *p, int context, error *err)
{
    hearth_sampling settings = p->sampling ? *p->sampling : (hearth_sampling){.repeat_penalty = 1, .typical_p = 1};
    hearth_rules rules = p->rules;
    hearth_generate_options options = p->options;
    settings.banned = p->banned;
    settings.banned_count = count_texts(p->banned);
    rules.triggers = p->triggers;
    rules.trigger_count = count_texts(p->triggers);
    rules.stops = p->stops;
    rules.stop_count = count_texts(p->stops);
    options.prompt = &(int32_t){1};
    options.prompt_count = 1;
    options.sampling = &settings;
    options.rules = &rules;
    return composer_open(&(composer_setup){vocabulary, context, &options}, err);
}

/* What has been handed out always stays the beginning of the reply. */
static void receive(composer *c, outcome *o)
{
    composition now = composer_describe(c);
    for (settled_token next; composer_next(c, o->finish != HEARTH_RUNNING, &next);) {
        key_text text = composer_text(c, next.token);
        strncat(o->text, text.data, text.length);
        if (now.stop && o->count == now.count - 2)
            o->text[next.clear_bytes] = '\0';
        assert_true(!next.top_count || next.top[0].log_probability >= next.log_probability);
        o->log_probabilities[o->count] = next.log_probability;
        o->tokens[o->count++] = next.token;
    }
    assert_in_range(o->count, 0, now.count - 1);
    assert_memory_equal(o->tokens, now.tokens + 1, (size_t)o->count * sizeof(int32_t));
    o->most_held = MAX(o->most_held, now.count - 1 - o->count);
}

static outcome run_within(play p, int context)
{
    outcome o = {0};
    composer *c = open_play(&p, context, &o.failure);
    assert_succeeds(c, o.failure);
    for (; o.finish == HEARTH_RUNNING; o.steps++) {
        float logits[SMALL];
        device_row device;
        composition before = composer_describe(c);
        write_logits(&p, before.tokens + 1, before.count - 1, logits);
        int candidates = p.candidates ? p.candidates : composer_candidates_wanted(c);
        o.finish = composer_take(c, device_row_fill(&device, logits, SMALL, candidates), scratch, &o.failure);
        composition after = composer_describe(c);
        assert_int_equal(after.unchanged, MIN(before.count, after.count));
        o.rewinds += after.count < before.count;
        o.fetches += device.was_fetched;
        receive(c, &o);
    }
    composer_close(c);
    return o;
}

static outcome run(play p)
{
    return run_within(p, LONGEST);
}

static outcome expect_text(play p, const char *text)
{
    outcome o = run(p);
    assert_succeeds(o.finish != HEARTH_FINISH_FAILED, o.failure);
    assert_string_equal(o.text, text);
    return o;
}

static void a_banned_string_is_taken_back_from_where_it_began(void **unused)
{
    (void)unused;
    outcome o = expect_text((play){{"x|a test|ament|!", "x|a test|y", "x|no"}, {"A Testament"}}, "xno");
    assert_int_equal(o.rewinds, 1);
    assert_int_equal(o.most_held, 1);
    expect_text((play){{"x|a test|ament", "x|Test|a|m", "x|Test|a|!", "x|yes"}, {"testam"}}, "xyes");
    expect_text((play){{"a test|y"}, {"a testament"}}, "a testy");
    assert_int_equal(expect_text((play){{"abc", "bc", "AB", "yes"}, {"b"}}, "yes").rewinds, 0);
    expect_text((play){{"a test|ament"}, {"a testament"}, .options.max_tokens = 1}, "a test");
    expect_text((play){{"a|<call>|b", "c"}, {"ab"}}, "c"); /* the hidden token does not part them */

    /* Once "c" has followed, "a" is out and cannot come back. */
    expect_text((play){{"a|c|d", "a|b", "a|e", "x"}, {"ab", "cd"}}, "ae");
}

static hearth_sampling warm(uint32_t seed)
{
    hearth_sampling s = {.size = sizeof s};
    hearth_default_sampling(&s);
    s.seed = seed;
    s.repeat_penalty = 1.1f;
    s.dry_multiplier = 0.5f;
    s.mirostat = seed % 4 == 0 ? 2 : 0;
    return s;
}

static void no_reply_holds_a_banned_string(void **unused)
{
    (void)unused;
    uint64_t random = 1;
    int rewinds = 0;
    for (uint32_t seed = 0; seed < 40; seed++) {
        char texts[3][6] = {""};
        for (int i = 0; i < 3; i++)
            for (int at = 0, length = 2 + (int)(random_bits(&random) % 3); at < length; at++)
                texts[i][at] = (char)('a' + random_bits(&random) % 3);
        hearth_sampling s = warm(seed);
        play p = {
            .banned = {texts[0], texts[1], texts[2]}, .sampling = &s, .options = {.max_tokens = 60, .top_chances = 2}};
        outcome o = run(p);
        assert_int_equal(o.finish, HEARTH_FINISH_LIMIT);
        rewinds += o.rewinds;
        p.candidates = 1;
        outcome again = run(p);
        assert_string_equal(again.text, o.text);
        for (char *c = o.text; *c; c++)
            *c = (char)(*c == 'A' || *c == 'B' ? *c - 'A' + 'a' : *c);
        for (int i = 0; i < 3; i++)
            assert_null(strstr(o.text, texts[i]));
    }
    assert_true(rewinds > 300);
}

/* Each position would take three rewinds, before "x" got its turn. */
static void rewinds_run_out_and_the_reply_goes_on(void **unused)
{
    (void)unused;
    const hearth_bias pushes[] = {{token_of("a"), 90}, {token_of("A"), 80}, {token_of("ca"), 70}, {token_of("x"), 60}};
    hearth_sampling s = {.repeat_penalty = 1, .typical_p = 1, .biases = pushes, .bias_count = COUNT_OF(pushes)};
    outcome o = run((play){.banned = {"aa"}, .sampling = &s, .options.max_tokens = 200});
    assert_int_equal(o.count, 200);
    assert_in_range(o.rewinds, 200, 64 + 200);
    assert_memory_equal(o.text, "xxxxxxxxxx", 10);
    assert_true(!strstr(o.text, "aa") && !strstr(o.text, "aA") && !strstr(o.text, "Aa") && !strstr(o.text, "AA"));
}

static void a_hopeless_reply_ends_with_an_error(void **unused)
{
    (void)unused;
    outcome o = run((play){{"y|e|s"}, {"yes"}, .rules.grammar = "root ::= \"yes\""});
    assert_int_equal(o.finish, HEARTH_FINISH_FAILED);
    assert_int_equal(o.failure.status, HEARTH_INVALID);
    assert_contains(o.failure.message, "no token is left");

    hearth_sampling endless = {.repeat_penalty = 1, .typical_p = 1, .ignore_end = true};
    o = run((play){{"no"}, .rules.grammar = "root ::= \"no\"", .sampling = &endless});
    assert_string_equal(o.text, "no");
    assert_int_equal(o.failure.status, HEARTH_INVALID);
}

static void a_grammar_comes_before_the_samplers(void **unused)
{
    (void)unused;
    const char *gbnf = "root ::= (\"yes\" | \"no\") \"!\"";
    assert_int_equal(expect_text((play){{"abc", "no|?", "no|!"}, .rules.grammar = gbnf}, "no!").fetches, 0);
    assert_int_equal(expect_text((play){{"yes|</s>"}, .rules.grammar = gbnf}, "yes!").finish, HEARTH_FINISH_END);
    expect_text((play){{"y|e|s|!"}, {"es!"}, .rules.grammar = "root ::= \"yes!\" | \"yo\""}, "yo");

    /* Top-k 2 would leave only what the grammar refuses. "yes" is e times as likely as "no" at this temperature. */
    hearth_sampling s = {.repeat_penalty = 1, .typical_p = 1, .top_p = 1, .top_k = 2, .temperature = 5};
    int yeses = 0;
    for (s.seed = 0; s.seed < 1000; s.seed++) {
        play p = {{"a", "b", "yes", "no", "y"}, .rules.grammar = gbnf, .sampling = &s, .options.max_tokens = 1};
        p.candidates = 1 + (int)s.seed % 6;
        outcome o = run(p);
        yeses += strcmp(o.text, "yes") == 0;
        assert_true(strcmp(o.text, "yes") == 0 || strcmp(o.text, "no") == 0);
    }
    assert_in_range(yeses, 731 - 60, 731 + 60);
}

static void a_trigger_wakes_the_grammar(void **unused)
{
    (void)unused;
    const hearth_rules rules = {
        .grammar = "root ::= \"[[1]\"", .reasoning_start = "<think>", .reasoning_end = "</think>"};
    expect_text((play){{"a|[|b"}, .triggers = {"[["}, .rules = rules}, "a[b");
    expect_text((play){{"a|[|[|b"}, .triggers = {"[["}, .rules = rules}, "a[[1]");
    expect_text((play){{"x[|[1|b"}, .triggers = {"[["}, .rules = rules}, "x[[1]");
    expect_text((play){{"[[x", "[[1"}, .triggers = {"[["}, .rules = rules}, "[[1]");
    expect_text((play){{"[|[a", "[|[b", "[|[c", "[|[d", "[|[e", "[|[f", "[|[g", "[|[h", "[|[i", "[|[j", "[|[k", "[|[1"},
                       .triggers = {"[["},
                       .rules = rules},
                "[[1]");
    expect_text((play){{"<think>|[[x|</think>|[[x", "*|*|*|[[1"}, .triggers = {"[["}, .rules = rules},
                "<think>[[x[[1]");

    /* An empty trigger appears as soon as there is no reasoning. */
    play p = {{"a|</think>|b"}, .triggers = {""}, .rules = rules};
    p.rules.grammar = "root ::= \"!\"";
    expect_text(p, "!");
    p.rules.reasoning_is_open = true;
    expect_text(p, "a!");

    /* Taking back the trigger puts the grammar to sleep again. */
    expect_text((play){{"[[1|]", "no"}, {"1]"}, {"[["}, .rules = rules}, "no");
}

static void spelt_tokens_count_as_their_text(void **unused)
{
    (void)unused;
    const int32_t call = token_of("<call>");
    play p = {{"a|<call>|no", "a|<call>|yes"}, .triggers = {"<call>"}, .rules.grammar = "root ::= <[4]> \"yes\""};
    expect_text(p, "ayes");
    p.rules = (hearth_rules){.grammar = "root ::= \"<call>yes\"", .spelt_tokens = &call, .spelt_count = 1};
    expect_text(p, "a<call>yes");

    p = (play){{"a|<call>|b"}, .stops = {"<call>"}};
    expect_text(p, "ab");
    p.rules = (hearth_rules){.spelt_tokens = &call, .spelt_count = 1};
    assert_int_equal(expect_text(p, "a").finish, HEARTH_FINISH_STOP);
}

static play reasoning(const char *wish, int budget, bool is_open)
{
    return (play){{wish},
                  .rules = {.reasoning_start = "<think>", .reasoning_end = "</think>", .reasoning_is_open = is_open},
                  .options = {.special = true, .reasoning_tokens = budget, .chances = true}};
}

static void the_reasoning_is_closed_when_its_budget_is_spent(void **unused)
{
    (void)unused;
    expect_text(reasoning("<think>|a|b|c|d", 0, false), "<think>abcd</s>");
    expect_text(reasoning("a|b|c|d", 2, false), "abcd</s>");
    expect_text(reasoning("<think>|a|b|c|d", 2, false), "<think>ab</think></s>");
    expect_text(reasoning("<think>|a|</think>|c|d|e", 2, false), "<think>a</think>cde</s>");
    expect_text(reasoning("<think>|a|b", -1, false), "<think></think></s>");
    expect_text(reasoning("*|b", -1, true), "</think>b</s>");
    expect_text(reasoning("a|*|<|t|h|i|n|k|>|b|c", 1, true), "a</think><think>b</think></s>");
    expect_text(reasoning("a|\xe2|\x82|\xac|b", 2, true), "a\xe2\x82\xac</think></s>");
    expect_text(reasoning("a|<|/|t|h|i|n|k|>|b", 2, true), "a</think>b</s>");

    play p = reasoning("x|y|z", 2, true);
    p.options.reasoning_message = "!?";
    p.banned[0] = "y!";
    outcome o = expect_text(p, "xy!?</think></s>");
    assert_int_equal(o.steps, 3);
    assert_true(o.log_probabilities[2] == 0);
    p.options.max_tokens = 3;
    assert_int_equal(expect_text(p, "xy!").finish, HEARTH_FINISH_LIMIT);

    p = reasoning("x|y|z", 2, true);
    p.rules.grammar = "root ::= [x-z]* <[3]> \"!\"";
    expect_text(p, "xy</think>!</s>");
    p.rules.grammar = "root ::= \"xyz\"";
    expect_text(p, "xyz</s>");
}

static void only_a_shifting_reply_outgrows_the_context(void **unused)
{
    (void)unused;
    hearth_sampling s = warm(1);
    for (int shift = 0; shift < 2; shift++) {
        outcome o = run_within((play){.sampling = &s, .options = {.max_tokens = 200, .shift = shift}}, 20);
        assert_int_equal(o.finish, shift ? HEARTH_FINISH_LIMIT : HEARTH_FINISH_CONTEXT);
        assert_int_equal(o.count, shift ? 200 : 20);
    }
}

static void wrong_rules_are_refused(void **unused)
{
    (void)unused;
    static char long_text[MAX_BANNED_BYTES + 2];
    memset(long_text, 'a', MAX_BANNED_BYTES + 1);
    const struct {
        play play;
        const char *message;
    } cases[] = {
        {{.rules.grammar = "root ::= missing"}, "missing"},
        {{.rules = {.spelt_tokens = &(int32_t){SMALL}, .spelt_count = 1}}, "token 320"},
        {{.rules.spelt_count = 1}, "spelt_count"},
        {{.banned = {long_text}}, "limit of 1024 bytes"},
        {{.options = {.stops = &(const char *){NULL}, .stop_count = 1}}, "stop texts is NULL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        error err;
        assert_null(open_play(&cases[i].play, LONGEST, &err));
        assert_int_equal(err.status, HEARTH_INVALID);
        assert_contains(err.message, cases[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_banned_string_is_taken_back_from_where_it_began),
        cmocka_unit_test(no_reply_holds_a_banned_string),
        cmocka_unit_test(rewinds_run_out_and_the_reply_goes_on),
        cmocka_unit_test(a_hopeless_reply_ends_with_an_error),
        cmocka_unit_test(a_grammar_comes_before_the_samplers),
        cmocka_unit_test(a_trigger_wakes_the_grammar),
        cmocka_unit_test(spelt_tokens_count_as_their_text),
        cmocka_unit_test(the_reasoning_is_closed_when_its_budget_is_spent),
        cmocka_unit_test(only_a_shifting_reply_outgrows_the_context),
        cmocka_unit_test(wrong_rules_are_refused),
    };
    vocabulary = fixture_open(SMALL);
    scratch = sampler_scratch_open(SMALL, NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sampler_scratch_close(scratch);
    fixture_close();
    return failures;
}
