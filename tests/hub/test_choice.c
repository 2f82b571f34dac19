#include "support/unit.h"

#include "base/bytes.h"
#include "base/common.h"
#include "hub/listing.h"

static const char *const published[] = {
    "README.md",
    "mmproj-F16.gguf",
    "M-BF16.gguf",
    "M-UD-Q4_K_M.gguf",
    "M-Q4_K_M.gguf",
    "M-UD-Q2_K_XL.gguf",
    "m.q4_0.gguf",
    "Q8_0/M-Q8_0-00002-of-00002.gguf",
    "Q8_0/M-Q8_0-00001-of-00002.gguf",
    "M-Q6_K-00001-of-00003.gguf",
    NULL,
};

static const char *const checkpoint[] = {
    "config.json", "consolidated.safetensors", "model.safetensors", "onnx/model.safetensors", "tokenizer.json", "x.bin",
    NULL,
};

/* The outcome reads "OPENED: WANTED WANTED", or is the error's message. */
static void check(const char *const *paths, const char *quant, const char *file, const char *expected)
{
    listing list = {0};
    for (; *paths; paths++)
        assert_true(listing_add(&list, (listed_file){.path = *paths}, NULL));
    error err = {0};
    const char *chosen = listing_choose(&list, quant, file, &err);
    bytes outcome = {0};
    bytes_format(&outcome, "^%s:", chosen ? chosen : err.message);
    for (size_t i = 0; chosen && i < list.count; i++)
        if (list.files[i].wanted)
            bytes_format(&outcome, " %s", list.files[i].path);
    bytes_append_text(&outcome, "$");
    assert_contains(outcome.data, expected);
    bytes_free(&outcome);
    listing_free(&list);
}

static void a_quant_finds_its_file(void **state)
{
    (void)state;
    check(published, NULL, NULL, "^M-Q4_K_M.gguf: M-Q4_K_M.gguf$");
    check(published, "ud-q4_k_m", NULL, "^M-UD-Q4_K_M.gguf: M-UD-Q4_K_M.gguf$");
    check(published, "Q2_K_XL", NULL, "^M-UD-Q2_K_XL.gguf:");
    check(published, "Q4_0", NULL, "^m.q4_0.gguf:");
    check(published, "Q4_K", NULL, "no GGUF file matches 'Q4_K'; there are M-BF16.gguf, ");
    check(published, "F16", NULL, "no GGUF file matches 'F16'");
    check(published, NULL, "M-BF16.gguf", "^M-BF16.gguf: M-BF16.gguf$");
    check(published, NULL, "README.md", "no GGUF file matches 'README.md'");
}

static void a_split_file_needs_every_part(void **state)
{
    (void)state;
    check(published, "Q8_0", NULL,
          "^Q8_0/M-Q8_0-00001-of-00002.gguf: Q8_0/M-Q8_0-00002-of-00002.gguf Q8_0/M-Q8_0-00001-of-00002.gguf$");
    check(published, "Q6_K", NULL, "only 1 of the 3 parts");
}

static void a_checkpoint_is_its_own_files(void **state)
{
    (void)state;
    check(checkpoint, NULL, NULL, "^: config.json model.safetensors tokenizer.json$");
    check(checkpoint, "Q4_0", NULL, "leave out 'Q4_0'");
    check(checkpoint + 1, NULL, NULL, "no GGUF model, nor config.json");
}

static void a_checkpoint_brings_what_its_reader_opens(void **state)
{
    (void)state;
    static const char *const table[] = {"config.json", "model.safetensors", "ngram_embedding.safetensors",
                                        "tokenizer.json", NULL};
    check(table, NULL, NULL, "^: config.json model.safetensors ngram_embedding.safetensors tokenizer.json$");
    static const char *const policy[] = {"assets/a/b/norm_stats.json",
                                         "config.json",
                                         "model.safetensors",
                                         "policy_postprocessor.json",
                                         "policy_preprocessor_step_2_normalizer_processor.safetensors",
                                         "train_config.json",
                                         "tokenizer/tokenizer.json",
                                         NULL};
    check(policy, NULL, NULL,
          "^: assets/a/b/norm_stats.json config.json model.safetensors policy_postprocessor.json "
          "policy_preprocessor_step_2_normalizer_processor.safetensors tokenizer/tokenizer.json$");
    static const char *const elsewhere[] = {"config.json", "model.safetensors", "onnx/tokenizer.json", NULL};
    check(elsewhere, NULL, NULL, "and a tokenizer");
}

static void a_projector_is_the_nearest_and_plainest(void **state)
{
    (void)state;
    static const char *const paths[] = {"mmproj-BF16.gguf", "mmproj-M-f16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf",
                                        "b/M.mmproj-Q8_0.gguf"};
    listing list = {0};
    assert_null(listing_choose_projector(&list, "M.gguf"));
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_true(listing_add(&list, (listed_file){.path = paths[i]}, NULL));
    assert_string_equal(listing_choose_projector(&list, "M.gguf"), "mmproj-F16.gguf");
    assert_string_equal(listing_choose_projector(&list, "Q8_0/M.gguf"), "mmproj-F16.gguf");
    assert_string_equal(listing_choose_projector(&list, "b/M.gguf"), "b/M.mmproj-Q8_0.gguf");
    assert_null(listing_choose_projector(&list, ""));
    listing_free(&list);
}

static void paths_stay_inside(void **state)
{
    (void)state;
    static const char *const unsafe[] = {"",          "/a",  "a/",    "a//b",  "..",  "../a",
                                         "a/../../b", "./a", ".. /a", "..\\a", "C:a", "a\n"};
    for (size_t i = 0; i < COUNT_OF(unsafe); i++)
        assert_false(is_safe_path(unsafe[i]));
    assert_true(is_safe_path("a b/.c..é.gguf"));
}

static void check_sum(digest_kind kind, const char *text, const char *expected)
{
    digest d = digest_start(kind);
    digest_add(&d, text, 1);
    digest_add(&d, text + 1, strlen(text) - 1);
    char sum[DIGEST_SHA256_DIGITS + 1];
    digest_finish(d, sum);
    assert_string_equal(sum, expected);
}

/* The examples that come with FIPS 180-4. The second leaves no room for the length in its first block. */
static void sums_are_the_standard_ones(void **state)
{
    (void)state;
    const char *two_blocks = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    check_sum(DIGEST_SHA1, "abc", "a9993e364706816aba3e25717850c26c9cd0d89d");
    check_sum(DIGEST_SHA1, two_blocks, "84983e441c3bd26ebaae4aa1f95129e5e54670f1");
    check_sum(DIGEST_SHA256, "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    check_sum(DIGEST_SHA256, two_blocks, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quant_finds_its_file),
        cmocka_unit_test(a_split_file_needs_every_part),
        cmocka_unit_test(a_checkpoint_is_its_own_files),
        cmocka_unit_test(a_checkpoint_brings_what_its_reader_opens),
        cmocka_unit_test(paths_stay_inside),
        cmocka_unit_test(a_projector_is_the_nearest_and_plainest),
        cmocka_unit_test(sums_are_the_standard_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
