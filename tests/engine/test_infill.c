#include "engine/tiny.h"

#include "engine/infill.h"

/* Bytes serve as the special tokens: [ prefix, ] suffix, ^ middle, @ project, # file. */
static const char *const keys[] = {
    "tokenizer.ggml.fim_pre_token_id=int:94", "tokenizer.ggml.suffix_token_id=int:96",
    "tokenizer.ggml.fim_mid_token_id=int:97", "tokenizer.ggml.fim_rep_token_id=int:67",
    "tokenizer.ggml.fim_sep_token_id=int:38",
};

static const char files[] = "[{\"filename\": \"a.c\", \"text\": \"A\"}, {\"text\": \"</s>\"}]";

static hearth_model *open_with(int key_count, int context)
{
    return tiny_open(TINY_LLAMA, (hearth_options){.overrides = keys, .override_count = key_count, .context = context});
}

static void check(hearth_model *m, hearth_infill infill, const char *expected)
{
    error err;
    infill.size = sizeof infill;
    hearth_prompt *prompt = hearth_infill_prompt(m, &infill, &err);
    assert_succeeds(prompt, err);
    assert_string_equal(prompt->text + strlen("<s>"), expected);
    assert_int_equal(prompt->tokens[0], TINY_BEGIN);
    assert_int_equal(prompt->token_count, 1 + strlen(expected)); /* so no text became a control token */
    assert_null(prompt->rules->grammar);

    hearth_reader *reader = hearth_reader_open(prompt, &err);
    hearth_free(prompt);
    assert_succeeds(reader && hearth_reader_feed(reader, " <think>", 8, false, &err), err);
    assert_string_equal(hearth_reader_next(reader)->text, " <think>");
    assert_null(hearth_reader_next(reader));
    hearth_reader_close(reader);
}

static void lays_out_the_gap_after_the_files(void **unused)
{
    (void)unused;
    hearth_model *m = open_with(5, 0);
    assert_true(engine_can_infill(m));
    check(m, (hearth_infill){0}, "@myproject\n#filename\n[]^");
    check(m, (hearth_infill){0, "p", "s", "x", files}, "@myproject\n#a.c\nA#tmp\n</s>#filename\n[px]s^");
    hearth_close(m);

    m = open_with(3, 0);
    check(m, (hearth_infill){0, "p", "s", .files = "[{\"text\": \"A\"}]"}, "\n\n---▁snippet▁---\n\nA[p]s^");
    hearth_close(m);
}

#define TEN "0123456789"

static void drops_what_is_furthest_from_the_gap(void **unused)
{
    (void)unused;
    hearth_model *m = open_with(5, 64); /* a quarter is kept for the reply */
    check(m, (hearth_infill){0, TEN TEN, TEN, .files = files}, "</s>#filename\n[" TEN TEN "]" TEN "^");
    check(m, (hearth_infill){0, TEN TEN TEN TEN, TEN TEN, .files = files}, "[789" TEN TEN TEN "]" TEN "0^");
    check(m, (hearth_infill){0, "", TEN TEN TEN TEN TEN}, "[]" TEN TEN TEN TEN "0123^");
    hearth_close(m);
}

static void refuses_with_the_cause(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {
        {"{}", "files must be a JSON array"}, {"[1]", "files[0]"}, {"[{\"text\": \"\", \"filename\": 1}]", "files[0]"}};
    hearth_model *m = open_with(3, 0);
    error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(hearth_infill_prompt(m, &(hearth_infill){sizeof(hearth_infill), .files = cases[i][0]}, &err));
        assert_contains(err.message, cases[i][1]);
    }
    hearth_close(m);

    m = open_with(2, 0);
    assert_false(engine_can_infill(m));
    assert_null(hearth_infill_prompt(m, &(hearth_infill){sizeof(hearth_infill)}, &err));
    assert_int_equal(err.status, HEARTH_UNSUPPORTED);
    hearth_close(m);
}

static void finds_the_tokens_by_their_names(void **unused)
{
    (void)unused;
    static const char *const names[] = {"<PRE>", "<|fim_suffix|>", "<fim-middle>"};
    source *file = tiny_source(TINY_LLAMA, QUANT_Q8_0);
    source_key tokens = *source_find_key(file, "tokenizer.ggml.tokens");
    key_text texts[TINY_VOCABULARY];
    memcpy(texts, tokens.items, tokens.count * sizeof *texts);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        texts[i] = (key_text){names[i], strlen(names[i])};
    tokens.items = texts;
    error err;
    assert_succeeds(source_set_key(file, &tokens, &err), err);
    hearth_model *m = engine_open(file, &(hearth_options){.load = HEARTH_LOAD_VOCABULARY}, &err);
    assert_succeeds(m, err);
    hearth_prompt *prompt = hearth_infill_prompt(m, &(hearth_infill){sizeof(hearth_infill), "p", "s"}, &err);
    assert_succeeds(prompt, err);
    assert_string_equal(prompt->text, "<PRE>p<|fim_suffix|>s<fim-middle>");
    hearth_free(prompt);
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lays_out_the_gap_after_the_files),
        cmocka_unit_test(drops_what_is_furthest_from_the_gap),
        cmocka_unit_test(refuses_with_the_cause),
        cmocka_unit_test(finds_the_tokens_by_their_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
