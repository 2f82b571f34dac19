#include "sample/words.h"

#include <stdatomic.h>
#include <stdlib.h>

static bool has_word(const word_list *w, int32_t token)
{
    return w->tokenizer && token >= 0 && token < tokenizer_describe(w->tokenizer).size;
}

key_text words_piece(const word_list *w, int32_t token)
{
    return has_word(w, token) ? tokenizer_piece(w->tokenizer, token) : (key_text){.data = ""};
}

bool words_is_control(const word_list *w, int32_t token)
{
    return has_word(w, token) && tokenizer_is_control(w->tokenizer, token);
}

bool words_ends_reply(const word_list *w, int32_t token)
{
    return has_word(w, token) && tokenizer_ends_reply(w->tokenizer, token);
}

static lexicon *build_lexicon(const word_list *w, error *err)
{
    lexicon_token *tokens = malloc((size_t)w->count * sizeof *tokens);
    if (!tokens) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    for (int32_t token = 0; token < w->count; token++) {
        key_text piece = words_piece(w, token);
        tokens[token] =
            (lexicon_token){piece.data, piece.length, words_is_control(w, token), words_ends_reply(w, token)};
    }
    lexicon *built = lexicon_open(tokens, w->count, err);
    free(tokens);
    return built;
}

/* Requests that come first together each build one, and all but one throw theirs away. */
const lexicon *words_lexicon(const word_list *w, error *err)
{
    lexicon *shared = atomic_load(w->index);
    if (shared)
        return shared;
    lexicon *built = build_lexicon(w, err);
    if (!built || atomic_compare_exchange_strong(w->index, &shared, built))
        return built;
    lexicon_close(built);
    return shared;
}
