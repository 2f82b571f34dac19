#include "grammar/lexicon.h"

#include "text/unicode.h"

typedef struct sorted_token {
    uint64_t head; /* the first bytes, so that few comparisons read the text */
    const lexicon_token *token;
} sorted_token;

typedef LIST(sorted_token) token_list;

static sorted_token for_sorting(const lexicon_token *token)
{
    uint64_t head = 0;
    for (size_t i = 0; i < sizeof head; i++)
        head = head << 8 | (i < token->length ? (uint8_t)token->text[i] : 0);
    return (sorted_token){head, token};
}

static int by_text(const void *a, const void *b)
{
    const sorted_token *x = a, *y = b;
    if (x->head != y->head)
        return x->head < y->head ? -1 : 1;
    int order = memcmp(x->token->text, y->token->text, MIN(x->token->length, y->token->length));
    return order ? order : (x->token->length > y->token->length) - (x->token->length < y->token->length);
}

/* 0 if the token is not plain. */
static int plain_characters(const lexicon_token *token)
{
    int count = 0;
    for (size_t at = 0; at < token->length; count++) {
        character c = unicode_read(token->text + at, token->length - at);
        if (c.code < 0 || !is_plain_byte((uint8_t)token->text[at]) || count == PLAIN_CHARACTERS)
            return 0;
        at += c.width;
    }
    return count;
}

static bool build_trie(const lexicon *words, token_list *tokens, trie *out)
{
    if (!tokens->count)
        return true;
    qsort(tokens->at, tokens->count, sizeof *tokens->at, by_text);
    uint32_t *path = malloc(words->longest_bytes * sizeof *path); /* the nodes of the previous token */
    const char *previous = "";
    size_t depth = 0, done = 0;
    for (; path && done < tokens->count; done++) {
        const lexicon_token *token = tokens->at[done].token;
        if (!LIST_RESERVE(*out, token->length))
            break;
        size_t shared = 0;
        while (shared < depth && shared + 1 < token->length && previous[shared] == token->text[shared])
            shared++;
        while (depth > shared)
            out->at[path[--depth]].after = (uint32_t)out->count;
        for (; depth < token->length; depth++) {
            size_t id = depth + 1 == token->length ? (size_t)(token - words->tokens) : 64 * words->mask_words;
            path[depth] = (uint32_t)out->count;
            out->at[out->count++] = (trie_node){0, (uint32_t)id, (uint16_t)depth, (uint8_t)token->text[depth]};
        }
        previous = token->text;
    }
    while (depth)
        out->at[path[--depth]].after = (uint32_t)out->count;
    free(path);
    return done == tokens->count;
}

static bool file_token(lexicon *words, int32_t id, token_list *plain, token_list *others)
{
    const lexicon_token *token = &words->tokens[id];
    if (token->length && token->text[0] == '<' && !LIST_ADD(words->tags, for_sorting(token)))
        return false;
    if (token->ends_reply)
        return LIST_ADD(words->ends, id);
    if (token->is_control || !token->length)
        return true;
    mask_add(words->ordinary, id);
    int characters = plain_characters(token);
    if (!characters)
        return LIST_ADD(*others, for_sorting(token));
    mask_add(words->plain_masks[characters], id);
    return LIST_ADD(*plain, for_sorting(token));
}

static bool build(lexicon *words, const lexicon_token *tokens)
{
    words->tokens = arena_alloc(&words->memory, (size_t)words->count, sizeof *tokens);
    words->ordinary = arena_alloc(&words->memory, (PLAIN_CHARACTERS + 2) * words->mask_words, sizeof(uint64_t));
    if (!words->tokens || !words->ordinary)
        return false;
    memcpy(words->tokens, tokens, (size_t)words->count * sizeof *tokens);
    for (size_t n = 0; n <= PLAIN_CHARACTERS; n++)
        words->plain_masks[n] = words->ordinary + (n + 1) * words->mask_words;

    token_list plain = {0}, others = {0};
    bool ok = true;
    for (int32_t id = 0; ok && id < words->count; id++)
        ok = file_token(words, id, &plain, &others);
    ok = ok && build_trie(words, &plain, &words->plain) && build_trie(words, &others, &words->others);
    free(plain.at);
    free(others.at);

    for (size_t n = 1; n <= PLAIN_CHARACTERS; n++)
        for (size_t i = 0; i < words->mask_words; i++)
            words->plain_masks[n][i] |= words->plain_masks[n - 1][i];
    if (words->tags.count)
        qsort(words->tags.at, words->tags.count, sizeof *words->tags.at, by_text);
    return ok;
}

lexicon *lexicon_open(const lexicon_token *tokens, int count, error *err)
{
    size_t longest = 0;
    for (int i = 0; i < count; i++)
        longest = MAX(longest, tokens[i].length);
    if (count < 1 || longest > UINT16_MAX) {
        error_set(err, HEARTH_UNSUPPORTED, "a grammar needs a vocabulary, with tokens of at most %d bytes", UINT16_MAX);
        return NULL;
    }
    lexicon *words = malloc(sizeof *words);
    if (words)
        *words = (lexicon){.count = count, .mask_words = DIVIDE_UP((size_t)count, 64), .longest_bytes = longest};
    if (words && build(words, tokens))
        return words;
    lexicon_close(words);
    (void)FAIL_NO_MEMORY(err);
    return NULL;
}

void lexicon_close(lexicon *words)
{
    if (!words)
        return;
    free(words->plain.at);
    free(words->others.at);
    free(words->ends.at);
    free(words->tags.at);
    arena_free(&words->memory);
    free(words);
}

int32_t lexicon_find_tag(const lexicon *words, const char *text, size_t length)
{
    lexicon_token token = {text, length};
    sorted_token key = for_sorting(&token);
    const sorted_token *tags = words->tags.at;
    const sorted_token *found = tags ? bsearch(&key, tags, words->tags.count, sizeof key, by_text) : NULL;
    if (!found)
        return -1;
    while (found > tags && !by_text(found - 1, &key))
        found--;
    for (const sorted_token *twin = found; twin < tags + words->tags.count && !by_text(twin, &key); twin++)
        if (twin->token->is_control)
            return (int32_t)(twin->token - words->tokens);
    return (int32_t)(found->token - words->tokens);
}
