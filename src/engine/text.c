/* The calls of hearth.h under "Text". */
#include "engine/engine.h"
#include "engine/sized.h"

#include <string.h>

static bool has_tokenizer(const source *file)
{
    key_text kind;
    return key_string(source_find_key(file, "tokenizer.ggml.model"), 0, &kind) && strcmp(kind.data, "none") != 0 &&
           strcmp(kind.data, "no_vocab") != 0;
}

static bool list_end_tokens(hearth_model *m, error *err)
{
    int size = MIN(tokenizer_describe(m->words).size, m->network->vocabulary), count = 0;
    for (int32_t token = 0; token < size; token++)
        count += tokenizer_ends_reply(m->words, token);
    m->end_tokens = arena_alloc(&m->memory, (size_t)count + 1, sizeof *m->end_tokens);
    if (!m->end_tokens)
        return FAIL_NO_MEMORY(err);
    for (int32_t token = 0; token < size; token++)
        if (tokenizer_ends_reply(m->words, token))
            m->end_tokens[m->end_count++] = token;
    return true;
}

bool engine_open_text(hearth_model *m, const char *template_override, error *err)
{
    if (m->load == HEARTH_LOAD_HEADER || (m->load == HEARTH_LOAD_ALL && !has_tokenizer(m->file)))
        return true;
    m->words = tokenizer_open(m->file, err);
    if (!m->words || (m->network && !list_end_tokens(m, err)))
        return false;
    m->chat = arena_alloc(&m->memory, 1, sizeof *m->chat);
    if (!m->chat)
        return FAIL_NO_MEMORY(err);
    m->chat->lock = monitor_open(err);
    if (!m->chat->lock || !template_override)
        return m->chat->lock != NULL;
    m->chat->open = prompter_open(m->file, template_override, m->words, err);
    return m->chat->open != NULL;
}

void engine_close_text(hearth_model *m)
{
    if (m->chat) {
        prompter_close(m->chat->open);
        monitor_close(m->chat->lock);
    }
    tokenizer_close(m->words);
}

/* An estimate, so that no tokenizer need be built: each token and merge has a copy in the source and a place in an
 * index, and each token a decoded piece. */
size_t engine_text_bytes(const hearth_model *m)
{
    enum { INDEX_BYTES = 24 };
    size_t total = 0;
    for (size_t i = 0; i < source_key_count(m->file); i++) {
        const source_key *key = source_key_at(m->file, i);
        size_t copies = strcmp(key->name, "tokenizer.ggml.tokens") == 0 ? 2 : 1;
        key_text text;
        for (size_t item = 0; key_string(key, item, &text); item++)
            total += copies * (sizeof text + text.length + 1) + INDEX_BYTES;
        if (key->type != KEY_TEXT)
            total += key->count * sizeof(int32_t);
    }
    return total;
}

static bool need_tokenizer(const hearth_model *m, error *err)
{
    if (m->load == HEARTH_LOAD_HEADER)
        return FAIL(err, HEARTH_INVALID, "the model was opened without its vocabulary");
    return m->words || FAIL(err, HEARTH_UNSUPPORTED, "the model's file has no tokenizer, so it takes only token ids");
}

int32_t *hearth_tokenize(const hearth_model *m, const char *text, size_t length, unsigned flags, size_t *count,
                         hearth_error *err)
{
    encode_options options = {.add_special = flags & HEARTH_ADD_SPECIAL, .parse_special = flags & HEARTH_PARSE_SPECIAL};
    key_text whole = {.data = length ? text : "", .length = length};
    int32_t *tokens = NULL;
    return need_tokenizer(m, err) && tokenizer_encode(m->words, whole, options, &tokens, count, err) ? tokens : NULL;
}

const char *hearth_piece(const hearth_model *m, int32_t token, size_t *length)
{
    *length = 0;
    if (token < 0 || token >= m->info.vocabulary || m->load == HEARTH_LOAD_HEADER)
        return NULL;
    if (!m->words || token >= tokenizer_describe(m->words).size)
        return "";
    key_text piece = tokenizer_piece(m->words, token);
    *length = piece.length;
    return piece.data;
}

static const prompter *prompter_of(const hearth_model *m, error *err)
{
    if (!need_tokenizer(m, err) || (m->policy && !engine_has_weights(m, err)))
        return NULL;
    monitor_lock(m->chat->lock);
    if (!m->chat->open)
        m->chat->open = prompter_open(m->file, NULL, m->words, err);
    const prompter *open = m->chat->open;
    monitor_unlock(m->chat->lock);
    return open;
}

const char *hearth_chat_template(const hearth_model *m, hearth_error *err)
{
    const prompter *open = prompter_of(m, err);
    return open ? prompter_template_text(open) : NULL;
}

hearth_prompt *hearth_chat_prompt(const hearth_model *m, const hearth_chat *chat, hearth_error *err)
{
    hearth_chat known = {0};
    const prompter *open = sized_copy(&known, sizeof known, chat, err) ? prompter_of(m, err) : NULL;
    return open ? prompter_write(open, &known, err) : NULL;
}
