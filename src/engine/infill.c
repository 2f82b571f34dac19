#include "engine/infill.h"

#include "engine/engine.h"
#include "engine/sized.h"
#include "text/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILL_PREFIX, FILL_SUFFIX, FILL_MIDDLE, FILL_PROJECT, FILL_FILE, FILL_KINDS };

static const struct {
    const char *keys[2], *names[7];
} fill_tokens[FILL_KINDS] = {
    {{"fim_pre", "prefix"},
     {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>", "<|code_prefix|>"}},
    {{"fim_suf", "suffix"},
     {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>", "<|code_suffix|>"}},
    {{"fim_mid", "middle"},
     {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>", "<|code_middle|>"}},
    {{"fim_rep"}, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {{"fim_sep"}, {"<|file_sep|>"}},
};

static int32_t find_token(const hearth_model *m, int kind)
{
    for (size_t i = 0; i < COUNT_OF(fill_tokens->keys) && fill_tokens[kind].keys[i]; i++) {
        char key[64];
        int64_t id;
        (void)snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", fill_tokens[kind].keys[i]);
        if (key_integer(source_find_key(m->file, key), 0, &id) && id >= 0 && id < tokenizer_describe(m->words).size)
            return (int32_t)id;
    }
    int32_t token = -1;
    for (size_t i = 0; token < 0 && i < COUNT_OF(fill_tokens->names) && fill_tokens[kind].names[i]; i++)
        token = tokenizer_find(m->words, fill_tokens[kind].names[i]);
    return token;
}

bool engine_can_infill(const hearth_model *m)
{
    return m->words && find_token(m, FILL_PREFIX) >= 0 && find_token(m, FILL_SUFFIX) >= 0 &&
           find_token(m, FILL_MIDDLE) >= 0;
}

/* Each piece is a run of int32_t. */
typedef struct layout {
    const hearth_model *model;
    bytes files, prefix, start, suffix;
    error *err;
} layout;

static size_t count_of(const bytes *tokens)
{
    return tokens->length / sizeof(int32_t);
}

static bool add_mark(const layout *l, bytes *out, int kind)
{
    int32_t token = find_token(l->model, kind);
    if (token >= 0)
        bytes_append(out, &token, sizeof token);
    return token >= 0;
}

static bool add_bytes(const layout *l, bytes *out, const char *text, size_t length)
{
    size_t count;
    int32_t *tokens = hearth_tokenize(l->model, text, length, 0, &count, l->err);
    if (!tokens)
        return false;
    bytes_append(out, tokens, count * sizeof *tokens);
    free(tokens);
    return !out->failed || FAIL_NO_MEMORY(l->err);
}

static bool add_text(const layout *l, bytes *out, const char *text)
{
    return add_bytes(l, out, text, text ? strlen(text) : 0);
}

static bool add_file(layout *l, const json_t *file, size_t index)
{
    const json_t *name = json_object_get(file, "filename"), *text = json_object_get(file, "text");
    if (!json_is_string(text) || (name && !json_is_string(name)))
        return FAIL(l->err, HEARTH_INVALID,
                    "files[%zu] must have a string \"text\", and may have a string \"filename\"", index);
    bytes heading = {0};
    if (add_mark(l, &l->files, FILL_FILE))
        bytes_format(&heading, "%s\n", name ? json_string_value(name) : "tmp");
    else
        bytes_append_text(&heading, "\n\n--- snippet ---\n\n");
    bool ok = (!heading.failed || FAIL_NO_MEMORY(l->err)) && add_text(l, &l->files, heading.data) &&
              add_bytes(l, &l->files, json_string_value(text), json_string_length(text));
    bytes_free(&heading);
    return ok;
}

/* The names of the project and of the file that is being edited are those that llama-server gives them. */
static bool add_files(layout *l, const char *text)
{
    json_t *files = json_parse_field("files", text ? text : "[]", JSON_ARRAY, l->err);
    bool ok = files && (!add_mark(l, &l->files, FILL_PROJECT) || add_text(l, &l->files, "myproject\n"));
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = add_file(l, json_array_get(files, i), i);
    json_decref(files);
    return ok && (!add_mark(l, &l->files, FILL_FILE) || add_text(l, &l->files, "filename\n"));
}

static void add_last(bytes *out, const bytes *tokens, size_t count)
{
    if (count)
        bytes_append(out, tokens->data + tokens->length - count * sizeof(int32_t), count * sizeof(int32_t));
}

/* What is furthest from the gap gives way first, so that there is room left for the reply. */
static void lay_out(const layout *l, bytes *out)
{
    enum { REPLY_TOKENS = 512, MARKS = 4 };
    const hearth_info *info = &l->model->info;
    size_t room = info->context ? (size_t)(info->context - MIN(info->context / 4, REPLY_TOKENS)) : SIZE_MAX;
    room -= MIN(room, MARKS + count_of(&l->start));
    size_t prefix = MIN(count_of(&l->prefix), room - MIN(count_of(&l->suffix), room / 4));
    size_t suffix = MIN(count_of(&l->suffix), room - prefix);

    if (info->adds_begin)
        bytes_append(out, &info->begin_token, sizeof info->begin_token);
    add_last(out, &l->files, MIN(count_of(&l->files), room - prefix - suffix));
    add_mark(l, out, FILL_PREFIX);
    add_last(out, &l->prefix, prefix);
    bytes_append(out, l->start.data, l->start.length);
    add_mark(l, out, FILL_SUFFIX);
    bytes_append(out, l->suffix.data, suffix * sizeof(int32_t));
    add_mark(l, out, FILL_MIDDLE);
}

hearth_prompt *hearth_infill_prompt(const hearth_model *m, const hearth_infill *infill, hearth_error *err)
{
    hearth_infill known = {0};
    layout l = {m, .err = err};
    prompt_draft draft = {0};
    bool ok = sized_copy(&known, sizeof known, infill, err) && add_text(&l, &l.prefix, known.prefix) &&
              (engine_can_infill(m) ||
               FAIL(err, HEARTH_UNSUPPORTED, "the model has no tokens for filling in the middle (infill)")) &&
              add_text(&l, &l.start, known.start) && add_text(&l, &l.suffix, known.suffix) &&
              add_files(&l, known.files);
    if (ok)
        lay_out(&l, &draft.tokens);
    for (size_t i = 0; i < count_of(&draft.tokens); i++) {
        key_text piece = tokenizer_piece(m->words, ((const int32_t *)(void *)draft.tokens.data)[i]);
        bytes_append(&draft.text, piece.data, piece.length);
    }
    bytes_free(&l.files);
    bytes_free(&l.prefix);
    bytes_free(&l.start);
    bytes_free(&l.suffix);
    return prompt_block_finish(&draft, ok, err);
}
