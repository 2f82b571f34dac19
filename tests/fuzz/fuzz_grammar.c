/* GBNF, and then a text to hold to it. */
#include "fuzz/fuzz.h"

#include "grammar/toy.h"

enum { MOST_STEPS = 12 };

static toy vocabulary;

static grammar *open_grammar(const char *text, size_t cache_bytes, error *err)
{
    return grammar_open(&(grammar_options){vocabulary.words, text, (int32_t[]){TOY_THOUGHT}, 1, cache_bytes}, err);
}

/* A mask says what the tokens say one by one, even to a grammar that forgets at every step. */
static bool check_mask(grammar *g, grammar *forgetful, uint64_t *mask)
{
    error err = {0};
    const uint64_t *made = grammar_mask(g, &err);
    if (!fuzz_check(made, &err))
        return false;
    memcpy(mask, made, DIVIDE_UP((size_t)vocabulary.count, 64) * sizeof *mask);
    for (int32_t token = 0; token < vocabulary.count; token++)
        if (grammar_allows(forgetful, token) != toy_in_mask(mask, token)) {
            REQUIRE(!grammar_mask(forgetful, NULL)); /* only if it has proved too ambiguous */
            return false;
        }
    return true;
}

/* The text is read whole by one grammar and in bytes by the other. Then both take random tokens, and go back. */
static void walk(grammar *g, grammar *forgetful, key_text text, uint64_t seed)
{
    size_t length = 0;
    while (length < text.length && grammar_take_bytes(forgetful, text.data + length, 1, NULL))
        length++;
    error err = {0};
    if (!grammar_take_bytes(g, text.data, length, &err)) {
        REQUIRE(strstr(err.message, "ambiguous"));
        return;
    }
    size_t start = grammar_steps(g);
    uint64_t first[COUNT_OF(vocabulary.tokens) / 64] = {0}, mask[COUNT_OF(first)] = {0};
    if (!check_mask(g, forgetful, first))
        return;
    memcpy(mask, first, sizeof mask);
    for (int step = 0; step < MOST_STEPS; step++) {
        REQUIRE(grammar_may_end(g) == grammar_may_end(forgetful));
        int32_t token = toy_pick(&vocabulary, mask, 0, &seed);
        if (token < 0 || vocabulary.tokens[token].ends_reply)
            break;
        if (!grammar_take(g, token, &err) || !grammar_take(forgetful, token, &err)) {
            REQUIRE(strstr(err.message, "ambiguous"));
            return;
        }
        if (!check_mask(g, forgetful, mask))
            return;
    }
    const uint64_t *again = grammar_rewind(g, start, &err) ? grammar_mask(g, &err) : NULL;
    REQUIRE(again && !memcmp(again, first, DIVIDE_UP((size_t)vocabulary.count, 64) * sizeof *first));
}

bool fuzz_one(key_text input, error *err)
{
    if (!vocabulary.words)
        toy_open(&vocabulary);
    char *text = exact_copy(take_part(&input), true);
    grammar *g = open_grammar(text, 0, err), *forgetful = g ? open_grammar(text, 4096, err) : NULL;
    if (forgetful)
        walk(g, forgetful, input, strlen(text));
    grammar_close(forgetful);
    grammar_close(g);
    free(text);
    return g;
}

void fuzz_seeds(seed_sink *take)
{
    (void)take;
}
