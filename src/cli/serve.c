#include "cli/commands.h"

#include "base/common.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/setup.h"
#include "cli/words.h"
#include "server/model_folder.h"
#include "server/server.h"

#include <string.h>

/* One key a line. Lines that start with # are comments. */
static bool read_key_file(settings *s, error *err)
{
    if (!s->serve.key_file)
        return true;
    bytes text = {0};
    int before = s->serve.keys.count;
    bool ok = input_read_file(s->serve.key_file, TEXT_PLAIN_NEWLINES, &text, err);
    word line;
    for (const char *rest = text.data; ok && words_next(&rest, "\n", &line);) {
        size_t indent = strspn(line.text, " \t");
        line = (word){line.text + indent, line.length - indent};
        while (line.length && strchr(" \t", line.text[line.length - 1]))
            line.length--;
        if (line.length && line.text[0] != '#')
            ok = text_list_add(&s->memory, &s->serve.keys, line.text, line.length, err);
    }
    bytes_free(&text);
    return ok && (s->serve.keys.count > before || FAIL(err, HEARTH_INVALID, "%s holds no key", s->serve.key_file));
}

/* `kind` ends the line that starts such a block of PEM. */
static const char *read_pem(settings *s, const char *path, const char *kind, error *err)
{
    bytes text = {0};
    const char *pem = NULL;
    if (input_read_file(path, TEXT_PLAIN_NEWLINES, &text, err)) {
        if (!strstr(text.data, kind))
            error_set(err, HEARTH_INVALID, "%s is not PEM with a line that ends in %s", path, kind);
        else if (strstr(text.data, "BEGIN ENCRYPTED") || strstr(text.data, "4,ENCRYPTED"))
            error_set(err, HEARTH_UNSUPPORTED, "%s needs a password; `openssl pkey` writes a copy without one", path);
        else if (!(pem = arena_text(&s->memory, text.data, text.length)))
            error_set(err, HEARTH_NO_MEMORY, "out of memory");
    }
    bytes_free(&text);
    return pem;
}

static bool read_tls(settings *s, server_options *o, error *err)
{
    const char *key = s->serve.tls_key_file, *certificate = s->serve.tls_certificate_file;
    if (!key || !certificate)
        return key == certificate || FAIL(err, HEARTH_INVALID, "TLS needs both --ssl-key-file and --ssl-cert-file");
    o->tls_key = read_pem(s, key, "PRIVATE KEY-----", err);
    o->tls_certificate = o->tls_key ? read_pem(s, certificate, "CERTIFICATE-----", err) : NULL;
    return o->tls_certificate;
}

static bool read_address(settings *s, server_options *o, error *err)
{
    enum { LONGEST_PREFIX = 200 };
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
    const char *prefix = s->serve.prefix, *ending = strrchr(s->serve.host, '.');
    if (strchr(s->serve.host, ',') || (ending && !strcmp(ending, ".sock")))
        return FAIL(err, HEARTH_UNSUPPORTED, "--host: Hearth listens on one TCP address");
    size_t length = strlen(prefix);
    if (length && (*prefix != '/' || strstr(prefix, "//") || strspn(prefix, plain) < length || length > LONGEST_PREFIX))
        return FAIL(err, HEARTH_INVALID, "--api-prefix: '%s' is not a plain path such as /llm", prefix);
    o->host = s->serve.host;
    o->port = s->serve.port;
    o->prefix = arena_text(&s->memory, prefix, length - (length && prefix[length - 1] == '/'));
    return o->prefix || FAIL_NO_MEMORY(err);
}

/* A broken template from a flag is an error. One from the file spoils only the chat routes. */
static bool check_template(const settings *s, const hearth_model *model, error *err)
{
    if (hearth_describe(model)->policy || hearth_chat_template(model, err))
        return true;
    if (!s->model.chat_template)
        log_line(LOG_NOTICE, "chat requests will fail without --chat-template-file: %s", err->message);
    return !s->model.chat_template;
}

/* From the start of the server on, only this changes the settings. */
static hearth_model *open_for_server(const char **path, void *context, error *err)
{
    settings *s = context;
    if (!**path) {
        if (!locate_model(s, err))
            return NULL;
        *path = s->model.path;
    }
    if (!s->model.path && !s->model.no_vision &&
        !model_folder_projector(s->serve.model_folder, *path, &s->memory, &s->found_projector, err))
        return NULL;
    hearth_model *model = open_model_at(s, *path, err);
    if (!model || check_template(s, model, err))
        return model;
    hearth_close(model);
    return NULL;
}

static bool choose_models(settings *s, server_models *models, error *err)
{
    const char *folder = s->serve.model_folder, *alias = s->serve.alias;
    *models = (server_models){.most = s->model.cluster ? 1 : s->serve.most_models,
                              .no_autoload = s->serve.no_autoload,
                              .idle_seconds = s->serve.idle_seconds,
                              .open = open_for_server,
                              .context = s};
    if (s->model.path || s->fetch.name) {
        if (folder)
            log_line(LOG_NOTICE, "--models-dir has no effect: -m or -hf names the only model");
        models->name = alias ? arena_text(&s->memory, alias, strcspn(alias, ",")) : model_label(s);
        return models->name || FAIL_NO_MEMORY(err);
    }
    if (!folder)
        return FAIL(err, HEARTH_INVALID, "name a model with -m PATH or -hf OWNER/REPO, or a folder with --models-dir");
    if (s->model.cluster && s->serve.most_models != 1)
        log_line(LOG_NOTICE, "on several ranks, one model is loaded at a time");
    if (s->model.vision_path)
        return FAIL(err, HEARTH_INVALID, "--mmproj is for one model; with --models-dir, put it in that model's folder");
    if (alias)
        log_line(LOG_NOTICE, "--alias has no effect: the models of --models-dir have their files' names");
    models->folder = folder;
    return file_is_folder(folder) || FAIL(err, HEARTH_INVALID, "--models-dir: %s is not a folder", folder);
}

static server_texts as_texts(text_list list)
{
    return (server_texts){list.items, list.count};
}

static bool read_options(settings *s, server_options *o, error *err)
{
    s->shows_images = true;
    if (s->model.sequences <= 0)
        s->model.sequences = SERVE_SEQUENCES;
    if (!read_key_file(s, err) || !reply_flags_complete(&s->reply, &s->memory, err) || !choose_cache_folder(s, err) ||
        !complete_model_options(s, err))
        return false;
    *o = (server_options){
        .keys = as_texts(s->serve.keys),
        .origins = as_texts(s->serve.origins),
        .hosts = as_texts(s->serve.hosts),
        .timeout_seconds = s->serve.timeout_seconds,
        .no_page = s->serve.no_page,
        .no_slots = s->serve.no_slots,
        .slot_folder = s->serve.slot_folder,
        .adapters = s->model.adapters,
        .adapter_count = s->model.adapter_count,
        .embeds = s->model.embeddings,
        .reply = s->reply.defaults,
    };
    if (o->slot_folder && !file_is_folder(o->slot_folder))
        return FAIL(err, HEARTH_INVALID, "--slot-save-path: %s is not a folder", o->slot_folder);
    return read_address(s, o, err) && read_tls(s, o, err) && choose_models(s, &o->models, err);
}

static bool serve_until_stopped(const settings *s, server *http, error *err)
{
    enum { LOADING_CHECK_US = 2000, RANK_CHECK_US = 250000 };
    server_state state;
    while ((state = server_check(http, err)) == SERVER_LOADING && !interrupt_seen())
        interrupt_wait(LOADING_CHECK_US);
    if (state == SERVER_FAILED)
        return false;
    bool keeps_none =
        state != SERVER_READY || s->model.embeddings || (s->model.path && hearth_is_policy(s->model.path));
    if (s->model.cache_folder && !keeps_none)
        log_line(LOG_INFO, "conversations are kept in %s, unless --no-cache-disk is given", s->model.cache_folder);
    if (state == SERVER_READY)
        log_line(LOG_INFO, "listening on %s", server_url(http));
    for (hearth_cluster *ranks = s->model.cluster; !interrupt_seen();) {
        bool is_whole = hearth_cluster_check(ranks, err);
        interrupt_wait(ranks ? RANK_CHECK_US : -1); /* also after a loss, so that the requests fail with its message */
        if (!is_whole)
            return false;
    }
    log_line(LOG_INFO, "stopping");
    return true;
}

bool run_serve(settings *s, error *err)
{
    interrupt_catch(CATCH_CTRL_C_AND_TERMINATE);
    server_options options;
    server *http = read_options(s, &options, err) ? server_open(&options, err) : NULL;
    bool ok = http && serve_until_stopped(s, http, err);
    s->leaves_work = !server_close(http);
    return ok;
}
