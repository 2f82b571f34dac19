#include "support/unit.h"

#include "base/bytes.h"
#include "base/common.h"
#include "base/random.h"
#include "format/vocabulary_keys.h"
#include "format/word_rule.h"
#include "text/tokenizer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { MOST_TOKENS = 300 };

static const encode_options plain = {0}, special = {.parse_special = true};

static void set_key(source *s, const char *name, key_type type, size_t count, const void *items)
{
    assert_true(source_set_key(s, &(source_key){name, type, count != 1, count, items}, NULL));
}

static void set_text(source *s, const char *name, const char *text)
{
    set_key(s, name, KEY_TEXT, 1, &(key_text){text, strlen(text)});
}

static void set_number(source *s, const char *name, int32_t number)
{
    set_key(s, name, KEY_I32, 1, &number);
}

static void set_merges(source *s, const char *const *merges)
{
    key_text texts[MOST_TOKENS];
    size_t count = 0;
    for (; merges[count]; count++)
        texts[count] = (key_text){merges[count], strlen(merges[count])};
    assert_true(source_set_key(s, &(source_key){"tokenizer.ggml.merges", KEY_TEXT, true, count, texts}, NULL));
}

static void spell_byte(char text[8], int byte, bool byte_level)
{
    int code = byte <= ' ' ? 0x100 + byte : byte == 0xad ? 0x143 : byte >= 0x7f && byte <= 0xa0 ? byte + 0xa2 : byte;
    if (!byte_level)
        snprintf(text, 8, "<0x%02X>", (unsigned)byte);
    else if (code < 0x80)
        snprintf(text, 8, "%c", code);
    else
        snprintf(text, 8, "%c%c", 0xc0 | code >> 6, 0x80 | (code & 0x3f));
}

/* Tokens 0 to 255 are the bytes, and `more` follow with falling scores: <control>, [added] or normal. */
static source *make_source(const char *model, const char *pre, const char *const *more)
{
    char byte_texts[256][8];
    key_text texts[MOST_TOKENS];
    int32_t kinds[MOST_TOKENS];
    float scores[MOST_TOKENS];
    size_t count = 0;
    for (; count < 256 || more[count - 256]; count++) {
        if (count < 256)
            spell_byte(byte_texts[count], (int)count, pre != NULL);
        const char *text = count < 256 ? byte_texts[count] : more[count - 256];
        texts[count] = (key_text){text, strlen(text)};
        kinds[count] = count < 256    ? TOKEN_NORMAL
                       : *text == '<' ? TOKEN_CONTROL
                       : *text == '[' ? TOKEN_ADDED
                                      : TOKEN_NORMAL;
        scores[count] = -(float)count;
    }
    source *s = source_new(NULL);
    assert_non_null(s);
    set_text(s, "tokenizer.ggml.model", model);
    set_key(s, "tokenizer.ggml.tokens", KEY_TEXT, count, texts);
    set_key(s, "tokenizer.ggml.token_type", KEY_I32, count, kinds);
    set_key(s, "tokenizer.ggml.scores", KEY_F32, count, scores);
    if (pre)
        set_text(s, "tokenizer.ggml.pre", pre);
    return s;
}

static source *byte_level(const char *pre)
{
    source *s =
        make_source("gpt2", pre, LIST("bc", "ab", "aa", "aaaa", "Ġa", "cab", "12", "123", "<s>", "<s>x>", "[t]"));
    set_merges(s, LIST("b c", "a b", "a a", "aa aa", "Ġ a", "1 2", "12 3", "x y"));
    return s;
}

static source *sentencepiece(void)
{
    return make_source("llama", NULL, LIST("bc", "ab", "▁a", "b▁", "▁", "a", "b", "c", "<s>", "</s>", "<|end|>"));
}

static tokenizer *open_or_fail(const source *s)
{
    error err = {0};
    tokenizer *t = tokenizer_open(s, &err);
    assert_string_equal(err.message, "");
    return t;
}

/* The pieces of the text's tokens, each followed by `separator`. */
static bytes pieces_of(const tokenizer *t, key_text text, encode_options options, const char *separator)
{
    int32_t *tokens = NULL;
    size_t count = 0;
    assert_true(tokenizer_encode(t, text, options, &tokens, &count, NULL));
    assert_non_null(tokens);
    bytes out = {0};
    bytes_append_text(&out, "");
    for (size_t i = 0; i < count; i++) {
        key_text piece = tokenizer_piece(t, tokens[i]);
        bytes_append(&out, piece.data, piece.length);
        bytes_append_text(&out, separator);
    }
    free(tokens);
    return out;
}

/* Closes `s`. */
static void check(source *s, encode_options options, const char *text, const char *expected)
{
    tokenizer *t = open_or_fail(s);
    bytes pieces = pieces_of(t, (key_text){text, strlen(text)}, options, "/");
    assert_string_equal(pieces.data, expected);
    bytes_free(&pieces);
    tokenizer_close(t);
    source_close(s);
}

static source *with_number(source *s, const char *name, int32_t number)
{
    set_number(s, name, number);
    return s;
}

static source *with_text(source *s, const char *name, const char *text)
{
    set_text(s, name, text);
    return s;
}

static void merges_go_by_rank_then_from_the_left(void **state)
{
    (void)state;
    check(byte_level("gpt-2"), plain, "", "");
    check(byte_level("gpt-2"), plain, "abc", "a/bc/");
    check(byte_level("gpt-2"), plain, "aaaaaaa", "aaaa/aa/a/");
    check(byte_level("gpt-2"), plain, "b  a", "b/ / a/");
    check(byte_level("gpt-2"), plain, "xy", "x/y/"); /* the merge leads to no token */
}

static void each_rule_cuts_its_own_way(void **state)
{
    (void)state;
    check(byte_level("gpt-2"), plain, "91123", "9/1/123/");
    check(byte_level("llama-bpe"), plain, "91123", "9/1/1/2/3/");
    check(byte_level("llama-bpe"), plain, "123", "123/");
    check(byte_level("smollm"), plain, "123", "1/2/3/");
    check(byte_level("llama-bpe"), plain, "cab", "cab/");
    check(byte_level("dbrx"), plain, "cab", "c/ab/");
    check(with_number(byte_level("dbrx"), WHOLE_WORDS_KEY, true), plain, "cab", "cab/");
}

static void qwen_normalizes(void **state)
{
    (void)state;
    check(byte_level("qwen2"), plain, "e\xcc\x81\xff", "\xc3/\xa9/\xff/");
    check(byte_level("qwen2"), plain, "q\xcc\x81\xcc\xa3", "q/\xcc/\xa3/\xcc/\x81/");
    check(byte_level("gpt-2"), plain, "e\xcc\x81", "e/\xcc/\x81/");
    check(with_number(byte_level("qwen2"), "tokenizer.ggml.normalizer.nfc", false), plain, "e\xcc\x81", "e/\xcc/\x81/");
}

static void markers_stand_whole(void **state)
{
    (void)state;
    check(byte_level("gpt-2"), special, "a<s>x<s>x>[t][t", "a/<s>/x/<s>x>/[t]/[/t/");
    check(byte_level("gpt-2"), plain, "<s>[t]", "</s/>/[t]/");
    check(with_number(byte_level("gpt-2"), STRIP_BEFORE_KEY, 266), plain, "b\n\xe3\x80\x80[t] ", "b/[t]/ /");
    check(with_number(byte_level("gpt-2"), STRIP_AFTER_KEY, 266), plain, " [t]\xc2\xa0\nb", " /[t]/b/");
    check(with_text(sentencepiece(), "general.name", "Phi 3.5 Mini"), special, "<|end|>\n a", "<|end|>/ a/");
}

static void sentencepiece_merges_by_score(void **state)
{
    (void)state;
    const char *scheme = "tokenizer.ggml.metaspace.prepend_scheme";
    check(sentencepiece(), (encode_options){.add_special = true}, "abc", "<s>/ a/bc/");
    check(sentencepiece(), plain, "cb c\xc3\xa9", " /c/b /c/\xc3/\xa9/");
    check(sentencepiece(), special, " a</s>a", " / a/</s>/ a/");
    check(with_text(sentencepiece(), scheme, "always"), special, " a</s>a", " a/</s>/ a/");
    check(with_text(sentencepiece(), scheme, "first"), special, "a</s>a", " a/</s>/a/");
    check(with_number(sentencepiece(), "tokenizer.ggml.add_space_prefix", false), plain, "ab", "ab/");
}

static void gemma_merges_by_rank(void **state)
{
    (void)state;
    source *s = with_text(sentencepiece(), "tokenizer.ggml.model", "gemma4");
    set_merges(s, LIST("a b", "b c", "▁ a"));
    check(s, plain, "abc a\n", "ab/c/ a/\n/");
}

/* Each pair of this alphabet outranks the one before it, so its last letter decides how its first is paired. */
static void a_long_word_merges_as_a_whole(void **state)
{
    (void)state;
    enum { LETTERS = '~' - '[' };
    char alphabet[LETTERS + 1] = "", pairs[LETTERS][3] = {""};
    const char *tokens[LETTERS] = {0};
    for (int i = 0; i < LETTERS; i++)
        alphabet[i] = (char)('~' - i);
    for (int i = 0; i + 1 < LETTERS; i++)
        tokens[LETTERS - 2 - i] = memcpy(pairs[i], alphabet + i, 2);
    for (size_t lead = 400; lead < 450; lead++) {
        bytes text = {0}, expected = {0};
        for (size_t i = 0; i < lead; i++) {
            bytes_append_text(&text, "0");
            bytes_append_text(&expected, "0/");
        }
        bytes_append_text(&text, alphabet);
        for (size_t i = 0; i < LETTERS; i++)
            bytes_format(&expected, (LETTERS - i) % 2 ? "%c/" : "%c", alphabet[i]);
        source *s = with_number(make_source("llama", NULL, tokens), "tokenizer.ggml.add_space_prefix", false);
        check(s, plain, text.data, expected.data);
        bytes_free(&text);
        bytes_free(&expected);
    }
}

static void endings_are_known(void **state)
{
    (void)state;
    source *s = make_source("llama", NULL, LIST("<|im_end|>", "<|im_start|>", "<|end|>", "<|return|>", "[stop]"));
    tokenizer *t = open_or_fail(with_number(s, "tokenizer.ggml.eot_token_id", 260));
    for (int32_t token = -1; token <= 261; token++) {
        assert_int_equal(tokenizer_ends_reply(t, token), token == 256 || token == 259 || token == 260);
        assert_int_equal(tokenizer_is_control(t, token), token >= 256 && token <= 259);
    }
    tokenizer_close(t);
    source_close(s);
}

static void check_round_trip(const tokenizer *t, const char *text, size_t length)
{
    bytes back = pieces_of(t, (key_text){text, length}, special, "");
    assert_int_equal(back.length, length);
    assert_memory_equal(back.data, text, length);
    bytes_free(&back);
}

static void any_bytes_round_trip(void **state)
{
    (void)state;
    uint64_t seed = 7;
    char noise[4096];
    for (size_t i = 0; i < sizeof noise; i++) {
        uint64_t bits = random_bits(&seed);
        noise[i] = (char)(bits & 0x100 ? " \nabc1<s>'\xe2\xf0\x80\xbf\xed\xa0"[bits % 16] : (char)bits);
    }
    for (size_t i = 0; i == 0 || word_rule_at(i - 1); i++) {
        source *s = i ? byte_level(word_rule_at(i - 1)->name) : sentencepiece();
        set_number(s, "tokenizer.ggml.add_space_prefix", false);
        set_number(s, "tokenizer.ggml.normalizer.nfc", false);
        tokenizer *t = open_or_fail(s);
        check_round_trip(t, noise, sizeof noise);
        tokenizer_close(t);
        source_close(s);
    }
}

/* Quadratic work on any of these would not end within CTest's limit. */
static void long_runs_round_trip(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"qwen35", "a"}, {"llama-bpe", " "}, {"deepseek-llm", " "}, {"gpt-4o", "A"}, {"gpt-2", "<s"}, {NULL, "ab"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        source *s = cases[i][0] ? byte_level(cases[i][0]) : sentencepiece();
        tokenizer *t = open_or_fail(with_number(s, "tokenizer.ggml.add_space_prefix", false));
        bytes text = {0};
        while (text.length < 1 << 20)
            bytes_append_text(&text, cases[i][1]);
        bytes_append_text(&text, "\x01");
        check_round_trip(t, text.data, text.length);
        bytes_free(&text);
        tokenizer_close(t);
        source_close(s);
    }
}

static void a_long_run_of_marks_is_sorted(void **state)
{
    (void)state;
    bytes text = {0};
    while (text.length < 1 << 20)
        bytes_append_text(&text, "\xcc\x81\xcc\xa3");
    source *s = byte_level("qwen2");
    tokenizer *t = open_or_fail(s);
    bytes back = pieces_of(t, (key_text){text.data, text.length}, plain, "");
    assert_int_equal(back.length, text.length);
    assert_memory_equal(back.data + back.length / 2 - 4, "\xcc\xa3\xcc\xa3\xcc\x81\xcc\x81", 8);
    bytes_free(&back);
    bytes_free(&text);
    tokenizer_close(t);
    source_close(s);
}

static void check_refused(source *s, const char *cause)
{
    error err = {0};
    assert_null(tokenizer_open(s, &err));
    assert_contains(err.message, cause);
    source_close(s);
}

static void bad_vocabularies_are_refused(void **state)
{
    (void)state;
    check_refused(source_new(NULL), "no tokenizer");
    check_refused(byte_level("klingon"), "'klingon'");
    check_refused(with_text(sentencepiece(), "tokenizer.ggml.model", "bert"), "'bert'");
    check_refused(with_number(sentencepiece(), "tokenizer.ggml.tokens", 1), "tokens must be a list");
    check_refused(with_number(sentencepiece(), "tokenizer.ggml.token_type", 1), "type for token 1");
    check_refused(with_number(sentencepiece(), "tokenizer.ggml.scores", 1), "score for token 1");
    check_refused(with_number(sentencepiece(), "tokenizer.ggml.bos_token_id", 267), "bos_token_id");
    check_refused(with_number(sentencepiece(), END_TOKENS_KEY, -2), END_TOKENS_KEY);
    check_refused(with_text(sentencepiece(), "tokenizer.ggml.add_bos_token", "yes"), "true or false");
    check_refused(with_number(byte_level("gpt-2"), "tokenizer.ggml.merges", 1), "merges must be a list");
    check_refused(with_text(byte_level("gpt-2"), "tokenizer.ggml.merges", "abc "), "merge 0");
    check_refused(make_source("gpt2", "gpt-2", LIST("ab")), "merges is missing");

    source *s = sentencepiece();
    set_key(s, "tokenizer.ggml.scores", KEY_F32, 1, &(float){NAN});
    check_refused(s, "score for token 0");

    char huge[5000] = "";
    memset(huge, '<', sizeof huge - 1);
    check_refused(make_source("llama", NULL, LIST(huge)), "limit of 4096");
    check_refused(make_source("llama", NULL, LIST(huge + 4000)), "limit of 512");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_then_from_the_left),
        cmocka_unit_test(each_rule_cuts_its_own_way),
        cmocka_unit_test(qwen_normalizes),
        cmocka_unit_test(markers_stand_whole),
        cmocka_unit_test(sentencepiece_merges_by_score),
        cmocka_unit_test(gemma_merges_by_rank),
        cmocka_unit_test(a_long_word_merges_as_a_whole),
        cmocka_unit_test(endings_are_known),
        cmocka_unit_test(any_bytes_round_trip),
        cmocka_unit_test(long_runs_round_trip),
        cmocka_unit_test(a_long_run_of_marks_is_sorted),
        cmocka_unit_test(bad_vocabularies_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
