#include "format/checkpoint_vocab.h"

#include "base/common.h"
#include "base/file.h"
#include "format/checkpoint_tokens.h"
#include "format/json_read.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILE_BYTES_LIMIT = 256 << 20 };

enum json_file { TOKENIZER, SETTINGS, SPECIAL_NAMES, ADDED_IDS, CONFIG, GENERATION, TEMPLATE, JSON_FILES };

static const char *const json_names[JSON_FILES] = {
    "tokenizer.json", "tokenizer_config.json",  "special_tokens_map.json", "added_tokens.json",
    "config.json",    "generation_config.json", "chat_template.json",
};

/* The put_ functions keep the first failure, so their caller checks `failed` once. */
typedef struct reader {
    source *source;
    const char *folder;
    json_t *files[JSON_FILES]; /* NULL where absent */
    token_list list;
    error *err;
    bool failed;
} reader;

/* Leaves `content->data` NULL if there is no such file. */
static bool read_if_present(reader *r, const char *name, bytes *content)
{
    char *path = file_join(r->folder, name, r->err);
    bool ok = path && (!file_exists(path) || file_read_text(path, FILE_BYTES_LIMIT, content, r->err));
    free(path);
    return ok;
}

static bool read_json(reader *r, enum json_file which)
{
    char *path = file_join(r->folder, json_names[which], r->err);
    bool ok = path && (!file_exists(path) || (r->files[which] = json_read_file(path, FILE_BYTES_LIMIT, r->err)));
    free(path);
    return ok;
}

/* Beside tokenizer.model, the added tokens are listed by name in one file and in full in another. */
static bool read_added_tokens(reader *r)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(r->files[ADDED_IDS], key, value)
    {
        json_int_t id = json_integer_value(value);
        if (id > 0 && id < r->list.size) {
            r->list.texts[id] = (key_text){key, strlen(key)};
            r->list.kinds[id] = TOKEN_ADDED;
        }
    }
    json_object_foreach(json_object_get(r->files[SETTINGS], "added_tokens_decoder"), key, value)
    {
        const char *content = json_string_value(json_object_get(value, "content"));
        if (content && strstr(content, SPACE_MARK))
            continue; /* tokenizer.model has these, in the form that finds them */
        if (!tokens_add(&r->list, strtoll(key, NULL, 10), value, r->err))
            return false;
    }
    return true;
}

static bool read_sentencepiece(reader *r)
{
    bytes content = {0};
    bool ok = read_if_present(r, "tokenizer.model", &content);
    if (ok && !content.data)
        return FAIL(r->err, HEARTH_INVALID, "%s has neither tokenizer.json nor tokenizer.model", r->folder);
    if (ok && !(tokens_read_sentencepiece(&r->list, content.data, content.length, r->err) && read_added_tokens(r))) {
        error_prefix(r->err, "%s/tokenizer.model", r->folder);
        ok = false;
    }
    bytes_free(&content);
    return ok;
}

static bool fill_gaps(token_list *list, error *err)
{
    for (int id = 0; id < list->size; id++) {
        if (list->texts[id].data)
            continue;
        char name[32];
        size_t length = (size_t)snprintf(name, sizeof name, "[PAD%d]", id);
        list->texts[id] = (key_text){arena_text(&list->memory, name, length), length};
        list->kinds[id] = TOKEN_UNUSED;
        if (!list->texts[id].data)
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

static bool read_tokens(reader *r, int size)
{
    token_list *list = &r->list;
    if (size < 1 || size > VOCABULARY_SIZE_LIMIT)
        return FAIL(r->err, HEARTH_INVALID, "a vocabulary of %d tokens is outside the limits of 1 to %d", size,
                    VOCABULARY_SIZE_LIMIT);
    list->size = size;
    list->texts = arena_alloc(&list->memory, (size_t)size, sizeof *list->texts);
    list->kinds = arena_alloc(&list->memory, (size_t)size, sizeof *list->kinds);
    list->scores = arena_alloc(&list->memory, (size_t)size, sizeof *list->scores);
    if (!list->texts || !list->kinds || !list->scores)
        return FAIL_NO_MEMORY(r->err);
    if (!r->files[TOKENIZER])
        return read_sentencepiece(r) && fill_gaps(list, r->err);
    if (tokens_read_json(list, r->files[TOKENIZER], r->err))
        return fill_gaps(list, r->err);
    error_prefix(r->err, "%s/tokenizer.json", r->folder);
    return false;
}

static void put_key(reader *r, source_key key)
{
    r->failed = r->failed || !source_set_key(r->source, &key, r->err);
}

static void put_text(reader *r, const char *name, const char *text)
{
    if (text)
        put_key(r, (source_key){name, KEY_TEXT, false, 1, &(key_text){text, strlen(text)}});
}

static void put_flag(reader *r, const char *name, bool flag)
{
    put_key(r, (source_key){name, KEY_BOOL, false, 1, &(uint8_t){flag}});
}

static void put_token(reader *r, const char *name, int32_t token)
{
    if (token >= 0)
        put_key(r, (source_key){name, KEY_U32, false, 1, &token});
}

static void put_tokens(reader *r, const char *name, const bytes *tokens)
{
    if (tokens->failed)
        r->failed = !FAIL_NO_MEMORY(r->err);
    if (tokens->length)
        put_key(r, (source_key){name, KEY_I32, true, tokens->length / sizeof(int32_t), tokens->data});
}

static void put_vocabulary(reader *r)
{
    const token_list *list = &r->list;
    const char *family = json_string_value(json_object_get(r->files[CONFIG], "model_type"));
    bool is_gemma4 = family && strncmp(family, "gemma4", 6) == 0 && list->merge_count && !list->adds_space;
    put_text(r, "tokenizer.ggml.model", list->rule ? "gpt2" : is_gemma4 ? "gemma4" : "llama");
    put_key(r, (source_key){"tokenizer.ggml.tokens", KEY_TEXT, true, (size_t)list->size, list->texts});
    put_key(r, (source_key){"tokenizer.ggml.token_type", KEY_I32, true, (size_t)list->size, list->kinds});
    if (list->merges)
        put_key(r, (source_key){"tokenizer.ggml.merges", KEY_TEXT, true, list->merge_count, list->merges});
    if (list->rule) {
        put_text(r, "tokenizer.ggml.pre", list->rule->name);
    } else {
        put_key(r, (source_key){"tokenizer.ggml.scores", KEY_F32, true, (size_t)list->size, list->scores});
        put_flag(r, "tokenizer.ggml.add_space_prefix", list->adds_space);
        put_text(r, "tokenizer.ggml.metaspace.prepend_scheme", list->prepend_scheme);
    }
    put_flag(r, "tokenizer.ggml.normalizer.nfc", list->nfc);
    put_flag(r, WHOLE_WORDS_KEY, list->whole_words);
    put_tokens(r, STRIP_BEFORE_KEY, &list->strip_before);
    put_tokens(r, STRIP_AFTER_KEY, &list->strip_after);
}

static int32_t find_text(const token_list *list, const char *text)
{
    for (int32_t id = 0; text && id < list->size; id++)
        if (strcmp(list->texts[id].data, text) == 0)
            return id;
    return -1;
}

/* Item `index` of an id or a list of ids, or -1. */
static int32_t id_at(const token_list *list, const json_t *ids, size_t index)
{
    const json_t *id = json_is_array(ids) ? json_array_get(ids, index) : ids;
    json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
    return value >= 0 && value < list->size ? (int32_t)value : -1;
}

static const json_t *config_field(const reader *r, const char *field)
{
    const json_t *value = json_object_get(r->files[CONFIG], field);
    return value ? value : json_object_get(json_object_get(r->files[CONFIG], "text_config"), field);
}

/* The token in a role such as "bos": the tokenizer's files name it, and failing that the model's number it. */
static int32_t find_role(const reader *r, const char *role)
{
    char field[32];
    snprintf(field, sizeof field, "%s_token", role);
    for (enum json_file which = SETTINGS; which <= SPECIAL_NAMES; which++) {
        const json_t *name = json_object_get(r->files[which], field);
        int32_t id =
            find_text(&r->list, json_string_value(json_is_object(name) ? json_object_get(name, "content") : name));
        if (id >= 0)
            return id;
    }
    snprintf(field, sizeof field, "%s_token_id", role);
    return id_at(&r->list, config_field(r, field), 0);
}

static bool setting(const reader *r, const char *field, bool otherwise)
{
    const json_t *value = json_object_get(r->files[SETTINGS], field);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* GGUF has keys for three tokens that end a reply; a key of our own lists them all. */
static void put_endings(reader *r, int32_t end)
{
    static const char *const spare_keys[] = {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};
    const json_t *ids = json_object_get(r->files[GENERATION], "eos_token_id");
    ids = ids ? ids : config_field(r, "eos_token_id");
    bytes endings = {0};
    for (size_t i = 0, used = 0; i < MAX(json_array_size(ids), 1); i++) {
        int32_t id = id_at(&r->list, ids, i);
        /* A model's default ids can be ordinary text in the tokenizer that it was given. */
        if (id < 0 || id == end || (r->list.kinds[id] != TOKEN_CONTROL && r->list.kinds[id] != TOKEN_ADDED))
            continue;
        bytes_append(&endings, &id, sizeof id);
        if (used < COUNT_OF(spare_keys))
            put_token(r, spare_keys[used++], id);
    }
    put_tokens(r, END_TOKENS_KEY, &endings);
    bytes_free(&endings);
}

static void put_roles(reader *r)
{
    const token_list *list = &r->list;
    int32_t begin = find_role(r, "bos"), end = find_role(r, "eos");
    int32_t added_begin = find_text(list, list->added_begin), added_end = find_text(list, list->added_end);
    put_token(r, "tokenizer.ggml.bos_token_id", added_begin >= 0 ? added_begin : begin);
    put_token(r, "tokenizer.ggml.eos_token_id", end >= 0 ? end : added_end);
    put_token(r, "tokenizer.ggml.unknown_token_id", find_role(r, "unk"));
    put_token(r, "tokenizer.ggml.padding_token_id", find_role(r, "pad"));
    put_flag(r, "tokenizer.ggml.add_bos_token", setting(r, "add_bos_token", added_begin >= 0 || !list->merges));
    put_flag(r, "tokenizer.ggml.add_eos_token", setting(r, "add_eos_token", added_end >= 0));
    put_endings(r, end);
}

/* transformers reads the template's file as Python text, in which CRLF is a plain line break. */
static void drop_carriage_returns(bytes *text)
{
    size_t kept = 0;
    for (size_t at = 0; at < text->length; at++)
        if (text->data[at] != '\r' || text->data[at + 1] != '\n')
            text->data[kept++] = text->data[at];
    bytes_truncate(text, kept);
}

static void put_template(reader *r)
{
    const json_t *listed = json_object_get(r->files[SETTINGS], "chat_template");
    listed = listed ? listed : json_object_get(r->files[TEMPLATE], "chat_template");
    put_text(r, "tokenizer.chat_template", json_string_value(listed));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(listed, i), "name"));
        const char *text = json_string_value(json_object_get(json_array_get(listed, i), "template"));
        if (name && strcmp(name, "default") == 0)
            put_text(r, "tokenizer.chat_template", text);
        else if (name && strcmp(name, "tool_use") == 0)
            put_text(r, "tokenizer.chat_template.tool_use", text);
    }
    bytes file = {0};
    r->failed = r->failed || !read_if_present(r, "chat_template.jinja", &file);
    drop_carriage_returns(&file);
    put_text(r, "tokenizer.chat_template", file.data);
    bytes_free(&file);
}

bool checkpoint_add_vocabulary(source *s, const char *folder, int vocabulary_size, error *err)
{
    reader r = {.source = s, .folder = folder, .err = err};
    for (enum json_file which = 0; which < JSON_FILES && !r.failed; which++)
        r.failed = !read_json(&r, which);
    r.failed = r.failed || !read_tokens(&r, vocabulary_size);
    if (!r.failed) {
        put_vocabulary(&r);
        put_roles(&r);
        put_template(&r);
    }
    for (enum json_file which = 0; which < JSON_FILES; which++)
        json_decref(r.files[which]);
    bytes_free(&r.list.strip_before);
    bytes_free(&r.list.strip_after);
    arena_free(&r.list.memory);
    return !r.failed;
}
