/* Text to tokens: markers come out first, and each stretch between them is normalized, cut, spelled and merged. */
#include "text/tokenizer_state.h"

#include "text/tokenizer_merge.h"
#include "text/unicode.h"

#include <stdlib.h>
#include <string.h>

/* Normalizing and spelling make a word at most six times longer, and its offsets must fit 32 bits. */
enum { TEXT_MIB_LIMIT = 512 };

typedef struct encoder {
    const tokenizer *tokenizer;
    merger merger;
    bytes normalized, word;
} encoder;

static void finish_word(encoder *e)
{
    bytes *word = &e->word;
    if (word->failed || !word->length)
        return;
    int32_t whole = e->tokenizer->whole_words ? vocab_find_plain(e->merger.vocab, word->data, word->length) : -1;
    if (whole >= 0)
        merger_emit(&e->merger, whole);
    else
        merger_add_word(&e->merger, word->data, word->length);
    bytes_truncate(word, 0);
}

/* A byte that has no token is dropped, as the model's own tokenizer drops it. */
static void add_byte_level_word(void *context, const char *word, size_t length)
{
    encoder *e = context;
    const vocab *v = e->merger.vocab;
    for (size_t i = 0; i < length; i++) {
        const char *spelling = v->byte_spellings[(uint8_t)word[i]];
        if (v->byte_tokens[(uint8_t)word[i]] >= 0)
            bytes_append(&e->word, spelling, spelling[1] ? 2 : 1);
    }
    finish_word(e);
}

static bool wants_prefix(space_prefix prefix, key_text text, bool is_first)
{
    bool has_one = text.data[0] == ' ' || (text.length >= 3 && memcmp(text.data, SPACE_MARK, 3) == 0);
    return prefix == PREFIX_ALWAYS || (prefix == PREFIX_IF_MISSING && !has_one) ||
           (prefix == PREFIX_FIRST_IF_MISSING && !has_one && is_first);
}

/* The whole stretch is one word, but cutting it where no token can reach across gives the same result faster. */
static void add_sentence(encoder *e, key_text text, bool is_first)
{
    bytes *word = &e->word;
    if (wants_prefix(e->tokenizer->prefix, text, is_first))
        bytes_append_text(word, SPACE_MARK);
    for (const char *at = text.data, *end = at + text.length;;) {
        const char *space = memchr(at, ' ', (size_t)(end - at));
        bytes_append(word, at, (size_t)((space ? space : end) - at));
        if (!space)
            break;
        if (word->length && !e->merger.vocab->precedes_space[(uint8_t)word->data[word->length - 1]])
            finish_word(e);
        bytes_append_text(word, SPACE_MARK);
        at = space + 1;
    }
    finish_word(e);
}

static bool add_stretch(encoder *e, key_text text, bool is_first, error *err)
{
    const tokenizer *t = e->tokenizer;
    if (!text.length)
        return true;
    if (t->nfc) {
        bytes_truncate(&e->normalized, 0);
        unicode_append_nfc(&e->normalized, text.data, text.length);
        if (e->normalized.failed)
            return FAIL_NO_MEMORY(err);
        text = (key_text){e->normalized.data, e->normalized.length};
    }
    if (t->cutter)
        return word_cutter_run(t->cutter, text.data, text.length, add_byte_level_word, e, err);
    add_sentence(e, text, is_first);
    return true;
}

/* A stretch's tokens depend only on its text, unless it is the first or may continue a run of unknown characters. */
static bool add_remembered(encoder *e, key_text text, bool is_first, token_memo *memo, error *err)
{
    bytes *tokens = &e->merger.tokens;
    size_t before = tokens->length;
    if (!memo || !text.length || (is_first && e->tokenizer->prefix == PREFIX_FIRST_IF_MISSING) ||
        merger_ends_in_unknown(&e->merger))
        return add_stretch(e, text, is_first, err);
    if (token_memo_recall(memo, text, tokens))
        return true;
    bool ok = add_stretch(e, text, is_first, err);
    if (ok && tokens->length > before && !tokens->failed && !e->word.failed)
        token_memo_keep(memo, text, tokens->data + before, tokens->length - before);
    return ok;
}

/* As markers_find. Uses up the plain places that it passes. */
static const marker *next_marker(const tokenizer *t, key_text text, size_t *at, encode_options *options)
{
    for (;; ++*at) {
        const marker *found = markers_find(&t->markers, text, at, options->parse_special);
        for (; options->plain_count && *options->plain_at <= *at; options->plain_count--)
            options->plain_at++;
        if (!found || !options->plain_count || *options->plain_at > *at + found->text.length)
            return found;
    }
}

static bool add_text(encoder *e, key_text text, encode_options options, error *err)
{
    const tokenizer *t = e->tokenizer;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        const marker *found = next_marker(t, text, &at, &options);
        key_text before = {text.data + start, at - start};
        if (found && t->traits[found->token] & TRAIT_STRIPS_BEFORE)
            before.length -= unicode_trailing_space(before.data, before.length);
        if (!add_remembered(e, before, start == 0, options.memo, err))
            return false;
        if (!found)
            break;
        merger_emit(&e->merger, found->token);
        at += found->text.length;
        if (t->traits[found->token] & TRAIT_STRIPS_AFTER)
            at += unicode_leading_space(text.data + at, text.length - at);
    }
    return true;
}

bool tokenizer_encode(const tokenizer *t, key_text text, encode_options options, int32_t **tokens, size_t *count,
                      error *err)
{
    if (text.length > (size_t)TEXT_MIB_LIMIT << 20)
        return FAIL(err, HEARTH_TOO_LONG, "the text is over the tokenizer's limit of %d MiB", TEXT_MIB_LIMIT);
    encoder e = {.tokenizer = t, .merger = {.vocab = &t->vocab, .unknown = t->unknown}};
    bytes *out = &e.merger.tokens;
    if (options.add_special && t->info.adds_begin)
        merger_emit(&e.merger, t->info.begin);
    bool ok = add_text(&e, text, options, err);
    if (options.add_special && t->info.adds_end)
        merger_emit(&e.merger, t->info.end);
    size_t found = out->length / sizeof **tokens;
    merger_emit(&e.merger, -1); /* so that an empty result has memory too */
    ok = ok && (!(out->failed || e.word.failed) || FAIL_NO_MEMORY(err));

    merger_free(&e.merger);
    bytes_free(&e.normalized);
    bytes_free(&e.word);
    if (!ok) {
        bytes_free(out);
        return false;
    }
    *tokens = (int32_t *)(void *)out->data;
    *count = found;
    return true;
}
