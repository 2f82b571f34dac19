#include "fixture.h"

#include "plan/pick.h"

#include <stdio.h>

static const char *const controls[FIRST_BYTE] = {"<unk>", "<s>", "</s>", "</think>", "<call>"};
static const char *const pieces[] = {"ab",  "abc", "bc", "AB", "ca",  "aab", "b:a",    "<think>", "x[",  "[[1",
                                     "[[x", "[a",  "[b", "[c", "[d",  "[e",  "[f",     "[g",      "[h",  "[i",
                                     "[j",  "[k",  "[1", "1]", "yes", "no",  "a test", "ament",   "Test"};

enum { FIRST_PIECE = FIRST_BYTE + 256, SIZE = FIRST_PIECE + COUNT_OF(pieces) };

static struct {
    source *file;
    tokenizer *tokenizer;
    _Atomic(lexicon *) index;
    word_list words;
} held;

static void set_key(source_key key)
{
    error err;
    assert_succeeds(source_set_key(held.file, &key, &err), err);
}

word_list *fixture_open(int count)
{
    enum { NORMAL = 1, UNKNOWN, CONTROL, BYTE = 6 };
    static const int32_t end = END_TOKEN;
    char spellings[256][8];
    key_text texts[SIZE];
    int32_t kinds[SIZE];
    float scores[SIZE] = {0};
    for (int i = 0; i < SIZE; i++) {
        kinds[i] = i == 0 ? UNKNOWN : i < FIRST_BYTE ? CONTROL : i < FIRST_PIECE ? BYTE : NORMAL;
        if (kinds[i] == BYTE)
            snprintf(spellings[i - FIRST_BYTE], sizeof spellings[0], "<0x%02X>", (uint8_t)(i - FIRST_BYTE));
        texts[i].data = i < FIRST_BYTE    ? controls[i]
                        : i < FIRST_PIECE ? spellings[i - FIRST_BYTE]
                                          : pieces[i - FIRST_PIECE];
        texts[i].length = strlen(texts[i].data);
    }
    held.file = source_new(NULL);
    set_key((source_key){"tokenizer.ggml.model", KEY_TEXT, false, 1, &(key_text){"llama", 5}});
    set_key((source_key){"tokenizer.ggml.tokens", KEY_TEXT, true, SIZE, texts});
    set_key((source_key){"tokenizer.ggml.token_type", KEY_I32, true, SIZE, kinds});
    set_key((source_key){"tokenizer.ggml.scores", KEY_F32, true, SIZE, scores});
    set_key((source_key){"tokenizer.ggml.add_space_prefix", KEY_BOOL, false, 1, &(uint8_t){0}});
    error err;
    assert_succeeds(held.tokenizer = tokenizer_open(held.file, &err), err);
    held.index = NULL;
    held.words = (word_list){held.tokenizer, count, &end, 1, &held.index};
    return &held.words;
}

void fixture_close(void)
{
    lexicon_close(held.index);
    tokenizer_close(held.tokenizer);
    source_close(held.file);
}

int32_t token_of(const char *text)
{
    for (int32_t token = 1; token < SIZE; token++) {
        key_text piece = words_piece(&held.words, token);
        if (piece.length == strlen(text) && memcmp(piece.data, text, piece.length) == 0)
            return token;
    }
    fail_msg("no token spells \"%s\"", text);
    return -1;
}

static const float *fetch(void *context, error *err)
{
    (void)err;
    device_row *d = context;
    d->was_fetched = true;
    return d->logits;
}

const row_logits *device_row_fill(device_row *d, const float *logits, int vocabulary, int count)
{
    d->row = (row_logits){d->best, count, fetch, d};
    d->logits = logits;
    d->was_fetched = false;
    if (count)
        pick_best(logits, vocabulary, d->best, count);
    return &d->row;
}
