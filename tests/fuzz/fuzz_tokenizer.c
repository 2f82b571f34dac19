/* A text, and then a folder, as in files.h, with a checkpoint's tokenizer files or a GGUF file's keys.
 * A text alone goes to sound tokenizers of every kind, whose pieces must spell it again. */
#include "fuzz/files.h"

#include "base/file.h"
#include "format/checkpoint_vocab.h"
#include "format/gguf.h"
#include "format/word_rule.h"
#include "text/tokenizer.h"

enum { VOCABULARY = 24, MOST_RULES = 64 };

typedef struct encoding {
    int32_t *tokens;
    size_t count;
} encoding;

static void spell(const tokenizer *t, encoding e, bytes *out)
{
    for (size_t i = 0; i < e.count; i++) {
        REQUIRE(e.tokens[i] >= 0 && e.tokens[i] < tokenizer_describe(t).size);
        key_text piece = tokenizer_piece(t, e.tokens[i]);
        bytes_append(out, piece.data, piece.length);
    }
}

/* A memo changes nothing, whether or not it knows the text. */
static bool encode(const tokenizer *t, key_text text, encode_options options, bytes *spelt, error *err)
{
    encoding plain;
    if (!tokenizer_encode(t, text, options, &plain.tokens, &plain.count, err))
        return false;
    spell(t, plain, spelt);
    options.memo = text.length % 4 ? NULL : token_memo_open(err);
    for (int round = 0; options.memo && round < 2; round++) {
        encoding again;
        REQUIRE(tokenizer_encode(t, text, options, &again.tokens, &again.count, err) && again.count == plain.count);
        REQUIRE(!memcmp(again.tokens, plain.tokens, plain.count * sizeof *plain.tokens));
        free(again.tokens);
    }
    token_memo_close(options.memo);
    free(plain.tokens);
    return true;
}

static bool try_folder(key_text text, key_text folder, error *err)
{
    files_lay_out(folder);
    bool has_keys = file_exists(FOLDER "/model.gguf");
    source *file = has_keys ? gguf_open(FOLDER "/model.gguf", err) : source_new(err);
    bool ok = file && (has_keys || checkpoint_add_vocabulary(file, FOLDER, VOCABULARY, err));
    tokenizer *t = ok ? tokenizer_open(file, err) : NULL;
    bytes spelt = {0};
    ok = t && encode(t, text, (encode_options){0}, &spelt, err) &&
         encode(t, text, (encode_options){true, true, (size_t[]){text.length / 2 + 1}, !!text.length}, &spelt, err);
    for (size_t at = 0; t && tokenizer_find_special(t, text, &at, text.length) >= 0; at++)
        REQUIRE(at < text.length);
    bytes_free(&spelt);
    tokenizer_close(t);
    source_close(file);
    return ok;
}

/* ---- Sound tokenizers ---- */

static void add_byte_tokens(json_t *tokens, bool is_byte_level)
{
    for (int byte = 0, spare = 0x100; byte < 256; byte++) {
        int code = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : spare++;
        json_array_append_new(tokens, !is_byte_level ? json_sprintf("<0x%02X>", (unsigned)byte)
                                      : code < 0x80  ? json_sprintf("%c", code)
                                                     : json_sprintf("%c%c", 0xc0 | code >> 6, 0x80 | (code & 0x3f)));
    }
}

/* Without a rule, it is SentencePiece's. Its file is never closed. */
static tokenizer *open_sound(const word_rule *rule)
{
    json_t *tokens =
        json_pack("[ssssssssss]", "<|end|>", "<b>", "\n\n", "ab", "aba", "abab", "12", rule ? "Ġa" : "▁a", "Ã©", "▁");
    add_byte_tokens(tokens, rule);
    json_t *kinds = json_pack("[iii]", 3, 4, 4), *scores = json_array();
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        json_array_append_new(scores, json_real(-(double)i));
        if (i >= json_array_size(kinds))
            json_array_append_new(kinds, json_integer(1));
    }
    json_t *keys = json_pack("{ss ss* so so so sb sb}", "tokenizer.ggml.model", rule ? "gpt2" : "llama",
                             "tokenizer.ggml.pre", rule ? rule->name : NULL, "tokenizer.ggml.tokens", tokens,
                             "tokenizer.ggml.token_type", kinds, "tokenizer.ggml.scores", scores,
                             "tokenizer.ggml.add_space_prefix", false, "tokenizer.ggml.normalizer.nfc", false);
    if (rule)
        json_object_set_new(keys, "tokenizer.ggml.merges",
                            json_pack("[ssssss]", "a b", "ab ab", "ab a", "1 2", "Ġ a", "Ã ©"));
    bytes content = {0};
    files_make_gguf(keys, &content);
    put_file("sound", (key_text){content.data, content.length}, 0);
    static source *files[MOST_RULES + 1];
    static size_t count;
    files[count] = gguf_open("sound", NULL);
    error err;
    tokenizer *t = tokenizer_open(files[count++], &err);
    if (!t)
        fuzz_fail("%s", err.message);
    bytes_free(&content);
    json_decref(keys);
    return t;
}

static void check_round_trips(key_text text, bool has_space_mark)
{
    static tokenizer *sound[MOST_RULES];
    for (size_t i = 0; i == 0 || word_rule_at(i - 1); i++) {
        REQUIRE(i < MOST_RULES);
        sound[i] = sound[i] ? sound[i] : open_sound(i ? word_rule_at(i - 1) : NULL);
        bytes spelt = {0};
        error err;
        if (!encode(sound[i], text, (encode_options){.parse_special = i % 2}, &spelt, &err))
            fuzz_fail("%s", err.message);
        bool is_same = spelt.length == text.length && (!text.length || !memcmp(spelt.data, text.data, text.length));
        if (!is_same && (i || !has_space_mark))
            fuzz_fail("tokenizer %zu spells it \"%s\"", i, spelt.data);
        bytes_free(&spelt);
    }
}

bool fuzz_one(key_text input, error *err)
{
    bool has_space_mark = memchr(input.data, 0xe2, input.length);
    key_text text = take_part(&input);
    char *copy = exact_copy(text, false);
    text.data = copy;
    bool ok = !input.length || try_folder(text, input, err);
    if (!input.length)
        check_round_trips(text, has_space_mark);
    free(copy);
    return ok;
}

void fuzz_seeds(seed_sink *take)
{
    static const char sentencepiece[] =
        "a b<s>" NEXT_PART "tokenizer.model\n"
        "\n\t\n\5<unk>\30\2"
        "\n\7\n\3<s>\30\3"
        "\n\n\n\3▁\25\0\0\200\277"
        "\n\3\n\1a"
        "\n\10\n\4▁a\30\4"
        "\22\2\30\2\32\4\30\1\40\0" NEXT_PART "added_tokens.json\n{\"<x>\": 9}" NEXT_PART "tokenizer_config.json\n"
        "{\"added_tokens_decoder\": {\"10\": {\"content\": \"<y>\", \"special\": true}}, \"bos_token\": \"<s>\"}";
    take((key_text){sentencepiece, sizeof sentencepiece - 1});
}
