/* The calls of hearth.h under "Text". */
#include "engine/engine.h"
#include "engine/sized.h"
#include "text/json.h"

#include <stdlib.h>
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
    m->chat->open = chat_template_open(m->file, template_override, err);
    return m->chat->open != NULL;
}

void engine_close_text(hearth_model *m)
{
    if (m->chat) {
        chat_template_close(m->chat->open);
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

static const chat_template *template_of(const hearth_model *m, error *err)
{
    if (!need_tokenizer(m, err))
        return NULL;
    monitor_lock(m->chat->lock);
    if (!m->chat->open)
        m->chat->open = chat_template_open(m->file, NULL, err);
    const chat_template *open = m->chat->open;
    monitor_unlock(m->chat->lock);
    return open;
}

const char *hearth_chat_template(const hearth_model *m, hearth_error *err)
{
    const chat_template *template = template_of(m, err);
    return template ? chat_template_text(template) : NULL;
}

static json_t *parse_field(const char *name, const char *text, json_type type, error *err)
{
    json_t *parsed = json_parse(text, strlen(text), err);
    if (!parsed) {
        error_prefix(err, "%s", name);
    } else if (json_typeof(parsed) != type) {
        error_set(err, HEARTH_INVALID, "%s must be a JSON %s", name, type == JSON_ARRAY ? "array" : "object");
        json_decref(parsed);
        return NULL;
    }
    return parsed;
}

static bool add_array(json_t *request, const char *name, const char *text, error *err)
{
    json_t *array = parse_field(name, text, JSON_ARRAY, err);
    return array && (json_object_set_new(request, name, array) == 0 || FAIL_NO_MEMORY(err));
}

static bool add_fields(json_t *request, const hearth_chat *chat, error *err)
{
    if (json_object_set_new(request, "add_generation_prompt", json_boolean(!chat->no_generation_prompt)) != 0)
        return FAIL_NO_MEMORY(err);
    return add_array(request, "messages", chat->messages ? chat->messages : "null", err) &&
           (!chat->tools || add_array(request, "tools", chat->tools, err));
}

static bool render(const chat_template *template, const hearth_chat *chat, bytes *out, error *err)
{
    json_t *request = parse_field("variables", chat->variables ? chat->variables : "{}", JSON_OBJECT, err);
    bool rendered = request && add_fields(request, chat, err) && chat_template_render(template, request, out, err);
    json_decref(request);
    return rendered && (!out->failed || FAIL_NO_MEMORY(err));
}

/* One allocation: the struct, the tokens, the text. */
static hearth_prompt *pack(key_text text, int32_t begin, const int32_t *tokens, size_t count, error *err)
{
    size_t total = count + (begin >= 0);
    hearth_prompt *prompt = malloc(sizeof *prompt + total * sizeof *tokens + text.length + 1);
    if (!prompt) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    int32_t *own_tokens = (int32_t *)(prompt + 1);
    char *own_text = (char *)(own_tokens + total);
    if (begin >= 0)
        own_tokens[0] = begin;
    memcpy(own_tokens + total - count, tokens, count * sizeof *tokens);
    memcpy(own_text, text.data, text.length + 1);
    *prompt = (hearth_prompt){.text = own_text, .length = text.length, .tokens = own_tokens, .token_count = total};
    return prompt;
}

static hearth_prompt *tokenize_prompt(const hearth_model *m, const bytes *rendered, error *err)
{
    key_text text = {.data = rendered->length ? rendered->data : "", .length = rendered->length};
    size_t count;
    int32_t *tokens = hearth_tokenize(m, text.data, text.length, HEARTH_PARSE_SPECIAL, &count, err);
    if (!tokens)
        return NULL;
    bool lacks_begin = m->info.adds_begin && (count == 0 || tokens[0] != m->info.begin_token);
    hearth_prompt *prompt = pack(text, lacks_begin ? m->info.begin_token : -1, tokens, count, err);
    free(tokens);
    return prompt;
}

hearth_prompt *hearth_chat_prompt(const hearth_model *m, const hearth_chat *chat, hearth_error *err)
{
    hearth_chat known = {0};
    const chat_template *template = sized_copy(&known, sizeof known, chat, err) ? template_of(m, err) : NULL;
    bytes text = {0};
    hearth_prompt *prompt = template && render(template, &known, &text, err) ? tokenize_prompt(m, &text, err) : NULL;
    bytes_free(&text);
    return prompt;
}
