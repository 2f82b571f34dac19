#include "cli/setup.h"

#include "base/common.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/words.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Frees `fetched`. */
static bool keep_path(settings *s, char *fetched, const char **path, error *err)
{
    *path = arena_text(&s->memory, fetched, strlen(fetched));
    hearth_free(fetched);
    return *path || FAIL_NO_MEMORY(err);
}

static bool download(settings *s, hearth_fetch_options wanted, const char **path, error *err)
{
    wanted.progress = console_progress;
    char *fetched = hearth_fetch(&wanted, err);
    console_end_progress();
    return fetched && keep_path(s, fetched, path, err);
}

bool locate_model(settings *s, error *err)
{
    if (s->model.path && s->fetch.name)
        return FAIL(err, HEARTH_INVALID, "-m and -hf each name a model; give only one");
    if (s->fetch.file && !s->fetch.name)
        return FAIL(err, HEARTH_INVALID, "-hff names a file of a repository, so it needs -hf OWNER/REPO");
    if (!s->fetch.name)
        return s->model.path || FAIL(err, HEARTH_INVALID, "name a model with -m PATH or -hf OWNER/REPO");
    char *projector = NULL;
    hearth_fetch_options wanted = s->fetch;
    wanted.projector = s->model.no_vision || s->model.vision_path ? NULL : &projector;
    bool ok = download(s, wanted, &s->model.path, err);
    return (!projector || keep_path(s, projector, &s->found_projector, err)) && ok;
}

/* Once, however many models are opened. */
static bool locate_draft_model(settings *s, error *err)
{
    hearth_fetch_options draft = s->fetch;
    draft.name = s->draft_repository;
    draft.file = NULL;
    if (!draft.name)
        return true;
    if (s->model.draft_path)
        return FAIL(err, HEARTH_INVALID, "-md and -hfd each name a draft model; give only one");
    if (!download(s, draft, &s->model.draft_path, err))
        return false;
    s->draft_repository = NULL;
    return true;
}

static bool read_template(settings *s, error *err)
{
    const char *given = s->model.chat_template;
    if (given && s->template_file)
        return FAIL(err, HEARTH_INVALID, "give only one of --chat-template and --chat-template-file");
    if (given && !strchr(given, '{') && strcmp(given, "chatml") != 0)
        return FAIL(err, HEARTH_UNSUPPORTED,
                    "--chat-template: '%s' is neither Jinja nor chatml; without the flag, "
                    "Hearth uses the model's own template",
                    given);
    if (!s->template_file)
        return true;
    bytes text = {0};
    bool ok = input_read_file(s->template_file, TEXT_PLAIN_NEWLINES, &text, err);
    if (ok && (strlen(text.data) != text.length || !strchr(text.data, '{')))
        ok = FAIL(err, HEARTH_INVALID, "%s does not hold a Jinja template", s->template_file);
    if (ok && !(s->model.chat_template = arena_text(&s->memory, text.data, text.length)))
        ok = FAIL_NO_MEMORY(err);
    bytes_free(&text);
    return ok;
}

/* A comma starts a new override only if KEY=TYPE: follows it, so that a string may hold commas. */
static size_t override_length(const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        const char *equals = comma + 1 + strcspn(comma + 1, "=, ");
        if (*equals == '=' && equals[1 + strspn(equals + 1, "abcdefghijklmnopqrstuvwxyz")] == ':')
            return (size_t)(comma - text);
    }
    return strlen(text);
}

static bool split_overrides(settings *s, error *err)
{
    text_list all = {0};
    for (int i = 0; i < s->overrides.count; i++) {
        const char *rest = s->overrides.items[i];
        do {
            size_t length = override_length(rest);
            if (!text_list_add(&s->memory, &all, rest, length, err))
                return false;
            rest += length;
        } while (*rest++);
    }
    s->model.overrides = all.items;
    s->model.override_count = all.count;
    return true;
}

static bool list_adapters(settings *s, error *err)
{
    hearth_adapter *adapters = arena_alloc(&s->memory, (size_t)s->adapters.count + 1, sizeof *adapters);
    if (!adapters)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < s->adapters.count; i++) {
        const char *item = s->adapters.items[i], *colon = strrchr(item, ':');
        adapters[i] = (hearth_adapter){.path = arena_text(&s->memory, item, (size_t)(colon - item)),
                                       .scale = s->adapters_are_off ? 0 : strtof(colon + 1, NULL)};
        if (!adapters[i].path)
            return FAIL_NO_MEMORY(err);
    }
    s->model.adapters = adapters;
    s->model.adapter_count = s->adapters.count;
    return true;
}

bool choose_cache_folder(settings *s, error *err)
{
    hearth_options *o = &s->model;
    if (s->no_cache_disk || o->cache_disk_mib < 0) {
        o->cache_folder = NULL;
        o->cache_disk_mib = 0;
        return true;
    }
    if (o->cache_folder)
        return *o->cache_folder || FAIL(err, HEARTH_INVALID, "--cache-dir: the path is empty");
    error why;
    char *path = file_cache_folder("conversations", &why);
    if (!path) {
        log_line(LOG_NOTICE, "conversations are not kept on disk, since %s; --cache-dir names a folder", why.message);
        return true;
    }
    o->cache_folder = arena_text(&s->memory, path, strlen(path));
    free(path);
    return o->cache_folder || FAIL_NO_MEMORY(err);
}

bool complete_model_options(settings *s, error *err)
{
    if (!read_template(s, err) || !split_overrides(s, err) || !list_adapters(s, err))
        return false;
    if (s->model.pooling && !s->model.embeddings) {
        log_line(LOG_NOTICE, "--pooling has no effect without --embedding");
        s->model.pooling = NULL;
    }
    hearth_options *o = &s->model;
    if (o->split_mode && words_find("row tensor", o->split_mode) >= 0) {
        log_line(LOG_NOTICE, "-sm %s is taken for -sm layer: Hearth splits a model only between layers", o->split_mode);
        o->split_mode = "layer";
    }
    if (o->no_vision && o->vision_path) {
        log_line(LOG_NOTICE, "--mmproj has no effect beside --no-mmproj");
        o->vision_path = NULL;
    }
    o->no_vision |= !o->vision_path && (!s->shows_images || o->embeddings);
    bool has_both = s->batch_rows && s->micro_batch_rows;
    o->batch_rows = has_both ? MIN(s->batch_rows, s->micro_batch_rows) : MAX(s->batch_rows, s->micro_batch_rows);
    o->cpu_expert_layers = s->cpu_moe ? INT_MAX : o->cpu_expert_layers;
    o->tensor_overrides = s->tensor_overrides.items;
    o->tensor_override_count = s->tensor_overrides.count;
    /* Where llama.cpp says -1 for "choose", the library says 0. */
    o->threads = MAX(0, o->threads);
    o->prompt_threads = MAX(0, o->prompt_threads);
    o->image_least_tokens = MAX(0, o->image_least_tokens);
    o->image_most_tokens = MAX(0, o->image_most_tokens);
    o->yarn_attention_factor = MAX(0, o->yarn_attention_factor);
    o->yarn_beta_fast = MAX(0, o->yarn_beta_fast);
    o->yarn_beta_slow = MAX(0, o->yarn_beta_slow);
    o->progress = console_progress;
    return true;
}

/* One that nobody asked for must not keep the model from reading text. */
static hearth_model *open_with_found_projector(hearth_options options, const char *projector, error *err)
{
    error why;
    options.vision_path = projector;
    hearth_model *model = hearth_open(&options, &why);
    if (model || (why.status != HEARTH_UNSUPPORTED && why.status != HEARTH_INVALID)) {
        if (!model)
            *err = why;
        return model;
    }
    console_end_progress();
    options.vision_path = NULL;
    options.no_vision = true;
    model = hearth_open(&options, err);
    if (model)
        log_line(LOG_NOTICE, "the model will see no images: %s", why.message);
    return model;
}

hearth_model *open_model_at(settings *s, const char *path, error *err)
{
    if (!locate_draft_model(s, err))
        return NULL;
    hearth_options options = s->model;
    options.path = path;
    hearth_model *model =
        s->found_projector ? open_with_found_projector(options, s->found_projector, err) : hearth_open(&options, err);
    console_end_progress();
    return model;
}

hearth_model *open_model(settings *s, error *err)
{
    return complete_model_options(s, err) && locate_model(s, err) ? open_model_at(s, s->model.path, err) : NULL;
}

const char *model_label(settings *s)
{
    if (s->fetch.name)
        return s->fetch.name;
    word last = {"", 0};
    const char *rest = s->model.path;
    for (word part; words_next(&rest, FILE_SEPARATORS, &part);)
        last = part;
    return arena_text(&s->memory, last.text, last.length);
}
