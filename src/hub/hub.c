/* The cache has huggingface_hub's layout:
 *
 *   models--OWNER--REPO/blobs/CHECKSUM            a file's bytes (CHECKSUM.incomplete while they arrive)
 *   models--OWNER--REPO/snapshots/COMMIT/PATH     a relative link to the blob
 *   models--OWNER--REPO/refs/main                 the commit last seen on that branch
 *   .locks/models--OWNER--REPO/CHECKSUM.lock      held by whoever writes the blob */
#include "hub/hub.h"

#include "base/common.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/shared_file.h"
#include "format/safetensors.h"
#include "hub/download.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

typedef struct fetch {
    const hub_request *request;
    const char *repository, *quant; /* the quant may be NULL */
    const char *home, *folder, *lock_folder;
    http_client *client;
    const char *result, *projector;
    arena texts;
    bool short_of_memory; /* `format` has returned "" in place of a text: check before touching a file */
} fetch;

PRINTF_LIKE(2) static const char *format(fetch *f, const char *pattern, ...)
{
    va_list args;
    va_start(args, pattern);
    int length = vsnprintf(NULL, 0, pattern, args);
    va_end(args);
    char *text = length < 0 ? NULL : arena_alloc(&f->texts, (size_t)length + 1, 1);
    f->short_of_memory |= !text;
    if (!text)
        return "";
    va_start(args, pattern);
    vsnprintf(text, (size_t)length + 1, pattern, args);
    va_end(args);
    return text;
}

static bool has_memory(const fetch *f, error *err)
{
    return !f->short_of_memory || FAIL_NO_MEMORY(err);
}

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = environment_get(name);
    return value && *value ? value : otherwise;
}

/* The same for a path, which may start with "~/". */
static const char *path_variable(fetch *f, const char *name, const char *otherwise)
{
    const char *path = variable(name, otherwise);
    const char *home = environment_home();
    return path[0] == '~' && strspn(path + 1, FILE_SEPARATORS) ? format(f, "%s%s", home ? home : ".", path + 1) : path;
}

/* As huggingface_hub reads a switch. */
static bool is_on(const char *value)
{
    char word[8] = "";
    for (size_t i = 0; i < sizeof word - 1 && value[i]; i++)
        word[i] = (char)tolower((uint8_t)value[i]);
    return !strcmp(word, "1") || !strcmp(word, "on") || !strcmp(word, "yes") || !strcmp(word, "true");
}

static bool is_offline(const hub_request *request)
{
    return request->offline || is_on(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", "")));
}

/* Without the white space around it; NULL if nothing is left. */
static const char *trim(fetch *f, const char *text)
{
    const char *start = text + strspn(text, " \t\r\n"), *end = start + strlen(start);
    while (end > start && strchr(" \t\r\n", end[-1]))
        end--;
    return end > start ? format(f, "%.*s", (int)(end - start), start) : NULL;
}

/* A file's text without white space around it, or NULL. */
static const char *read_word(fetch *f, const char *path)
{
    bytes content = {0};
    const char *word = file_read_text(path, 4096, &content, NULL) ? trim(f, content.data) : NULL;
    bytes_free(&content);
    return word;
}

static bool read_name(fetch *f, error *err)
{
    const char *model = f->request->model;
    size_t owner = strspn(model, NAME_CHARACTERS);
    size_t name = model[owner] == '/' ? strspn(model + owner + 1, NAME_CHARACTERS) : 0;
    const char *rest = name ? model + owner + 1 + name : "?";
    f->repository = format(f, "%.*s", (int)(owner + 1 + name), model);
    f->quant = rest[0] == ':' && rest[1] && strcmp(rest, ":latest") != 0 ? rest + 1 : NULL;
    if ((*rest && *rest != ':') || !is_safe_path(f->repository) || strstr(f->repository, "--"))
        return has_memory(f, err) && FAIL(err, HEARTH_INVALID, "a model on the hub is named owner/repo[:quant]");

    f->home = path_variable(f, "HF_HOME", format(f, "%s/huggingface", path_variable(f, "XDG_CACHE_HOME", "~/.cache")));
    const char *cache =
        path_variable(f, "HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", format(f, "%s/hub", f->home)));
    const char *entry = format(f, "models--%.*s--%.*s", (int)owner, model, (int)name, model + owner + 1);
    f->folder = format(f, "%s/%s", cache, entry);
    f->lock_folder = format(f, "%s/.locks/%s", cache, entry);
    return has_memory(f, err);
}

static const char *find_token(fetch *f)
{
    const char *token = f->request->token ? trim(f, f->request->token) : NULL;
    if (token || is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return token;
    token = trim(f, variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", "")));
    return token ? token : read_word(f, path_variable(f, "HF_TOKEN_PATH", format(f, "%s/token", f->home)));
}

static bool open_client(fetch *f, error *err)
{
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    endpoint = format(f, "%.*s", (int)length, endpoint);
    const char *token = find_token(f);
    f->client = has_memory(f, err) ? http_open(endpoint, token, err) : NULL;
    return f->client != NULL;
}

/* Also marks the projector, if one is wanted. */
static void set_result(fetch *f, listing *list, const char *commit, const char *chosen)
{
    const char *projector = f->request->projector ? listing_choose_projector(list, chosen) : NULL;
    f->projector = projector ? format(f, "%s/snapshots/%s/%s", f->folder, commit, projector) : NULL;
    f->result = format(f, "%s/snapshots/%s%s%s", f->folder, commit, *chosen ? "/" : "", chosen);
}

/* Returns whether to look further. */
static bool try_snapshot(const char *commit, void *context)
{
    fetch *f = context;
    listing list = {0};
    const char *chosen = NULL;
    if (is_hexadecimal(commit, DIGEST_SHA1_DIGITS) &&
        listing_scan(&list, format(f, "%s/snapshots/%s", f->folder, commit), NULL))
        chosen = listing_choose(&list, f->quant, f->request->file, NULL);
    if (chosen)
        set_result(f, &list, commit, chosen);
    listing_free(&list);
    return !chosen;
}

/* The newest commit may have been fetched for another file, so older ones count too. */
static bool find_cached(fetch *f)
{
    f->result = NULL;
    if (try_snapshot(read_word(f, format(f, "%s/refs/main", f->folder)), f))
        shared_file_list(format(f, "%s/snapshots", f->folder), try_snapshot, f);
    return f->result != NULL;
}

static const char *address_of(fetch *f, const char *commit, const char *path)
{
    bytes escaped = {0};
    for (const char *at = path; *at; at++)
        bytes_format(&escaped, *at == '/' || strchr(NAME_CHARACTERS, *at) ? "%c" : "%%%02X", (uint8_t)*at);
    f->short_of_memory |= escaped.failed;
    const char *address = format(f, "/%s/resolve/%s/%s", f->repository, commit, escaped.data ? escaped.data : "");
    bytes_free(&escaped);
    return address;
}

static const char *link_target(fetch *f, const listed_file *file)
{
    const char *target = format(f, "../../blobs/%s", file->checksum);
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        target = format(f, "../%s", target);
    return target;
}

static bool make_folder_for(fetch *f, const char *path, error *err)
{
    const char *slash = strrchr(path, '/');
    const char *folder = format(f, "%.*s", slash ? (int)(slash - path) : 0, path);
    return has_memory(f, err) && file_make_folders(folder, err);
}

/* What the hub says goes into paths, so it is checked first. */
static bool check_listed(const listed_file *file, error *err)
{
    if (!is_safe_path(file->path))
        return FAIL(err, HEARTH_INVALID, "this name could lead out of the cache");
    if (file->checksum && file->checksum[0] == '*')
        return FAIL(err, HEARTH_IO, "the model is gated: accept its terms on the hub and set HF_TOKEN");
    bool has_sum =
        is_hexadecimal(file->checksum, DIGEST_SHA1_DIGITS) || is_hexadecimal(file->checksum, DIGEST_SHA256_DIGITS);
    return (has_sum && file->bytes >= 0) || FAIL(err, HEARTH_INVALID, "the hub lists no valid size and checksum");
}

static const char *link_path(fetch *f, const char *commit, const listed_file *file)
{
    return format(f, "%s/snapshots/%s/%s", f->folder, commit, file->path);
}

static bool place_file(fetch *f, const char *commit, const listed_file *file, error *err)
{
    if (!check_listed(file, err))
        return false;
    const char *link = link_path(f, commit, file);
    if (shared_file_size(link) == file->bytes)
        return true;

    const char *blob = format(f, "%s/blobs/%s", f->folder, file->checksum), *target = link_target(f, file);
    download_job job = {f->request, file, address_of(f, commit, file->path), format(f, "%s.incomplete", blob), blob};
    const char *lock_path = format(f, "%s/%s.lock", f->lock_folder, file->checksum);
    const char *notice = format(f, "waiting for another program that is downloading %s", file->path);
    if (!make_folder_for(f, link, err) || !make_folder_for(f, blob, err) || !make_folder_for(f, lock_path, err))
        return false;
    shared_file *lock = shared_file_lock(lock_path, notice, err);
    bool ok = lock && (shared_file_size(blob) == file->bytes || download_run(f->client, &job, err)) &&
              (shared_file_size(link) == file->bytes || shared_file_link(link, target, err));
    shared_file_close(lock);
    return ok;
}

static bool fetch_file(fetch *f, const char *commit, const listed_file *file, error *err)
{
    bool ok = place_file(f, commit, file, err);
    if (!ok)
        error_prefix(err, "%s", file->path);
    return ok;
}

/* Shards may have any name, so the index comes first. */
static bool want_shards(fetch *f, listing *list, error *err)
{
    const listed_file *file = listing_find_index(list);
    if (!file)
        return true;
    if (!fetch_file(f, list->commit, file, err))
        return false;
    const char *path = link_path(f, list->commit, file);
    json_t *index = has_memory(f, err) ? json_read_file(path, SAFETENSORS_MAX_JSON_BYTES, err) : NULL;
    bool ok = index != NULL;
    listing_choose_shards(list, index);
    json_decref(index);
    return ok;
}

static bool record_commit(fetch *f, const char *commit, error *err)
{
    const char *path = format(f, "%s/refs/main", f->folder), *known = read_word(f, path);
    return (known && strcmp(known, commit) == 0) ||
           (make_folder_for(f, path, err) && file_write(path, commit, strlen(commit), err));
}

/* A checkpoint counts as cached once it has its config.json, so that comes last. */
static int turn_of(const listed_file *file)
{
    return strcmp(file->path, "config.json") == 0;
}

static bool fetch_listed(fetch *f, listing *list, error *err)
{
    const char *chosen = listing_choose(list, f->quant, f->request->file, err);
    if (!chosen || !want_shards(f, list, err))
        return false;
    set_result(f, list, list->commit, chosen);
    for (int turn = 0; turn < 2; turn++)
        for (size_t i = 0; i < list->count; i++) {
            const listed_file *file = &list->files[i];
            if (file->wanted && turn_of(file) == turn && !fetch_file(f, list->commit, file, err))
                return false;
        }
    return record_commit(f, list->commit, err);
}

/* A gated model may be listed to anyone, and refused only after that. Whoever has a copy is not kept waiting. */
static bool fetch_online(fetch *f, error *err)
{
    listing list = {0};
    error why = {0};
    bool was_cached = find_cached(f);
    bool ok = listing_fetch(&list, f->client, f->repository, !was_cached, &why) && fetch_listed(f, &list, &why);
    listing_free(&list);
    if (ok)
        return true;
    if (!was_cached || why.status != HEARTH_IO || !find_cached(f))
        return FAIL(err, why.status, "%s", why.message);
    log_line(LOG_NOTICE, "using the cached copy of %s, which may not be the newest: %s", f->repository, why.message);
    return true;
}

static bool fetch_model(fetch *f, error *err)
{
    if (!read_name(f, err))
        return false;
    if (is_offline(f->request))
        return find_cached(f) || FAIL(err, HEARTH_IO, "offline, and it is not in the cache (%s)", f->folder);
    return open_client(f, err) && fetch_online(f, err);
}

char *hub_fetch(const hub_request *request, error *err)
{
    fetch f = {.request = request};
    bytes path = {0}, projector = {0};
    if (fetch_model(&f, err) && has_memory(&f, err))
        bytes_append_text(&path, f.result);
    if (path.data && f.projector)
        bytes_append_text(&projector, f.projector);
    if (path.failed || projector.failed) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        bytes_free(&path);
    }
    if (request->projector)
        *request->projector = projector.data;
    if (!path.data)
        error_prefix(err, "cannot get %s", request->model);
    http_close(f.client);
    arena_free(&f.texts);
    return path.data;
}
