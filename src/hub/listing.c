#include "hub/listing.h"

#include "base/common.h"
#include "base/file.h"
#include "base/shared_file.h"

#include <stdlib.h>
#include <string.h>

enum { REPLY_MIB_LIMIT = 16, PAGE_LIMIT = 100, FOLDER_DEPTH_LIMIT = 8 };

bool is_safe_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((uint8_t)*at < ' ' || strchr("\\:\x7f", *at))
            return false;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ". ") >= length) /* empty, "." or "..", also with the spaces that Windows ignores */
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

bool is_hexadecimal(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

void listing_free(listing *list)
{
    free(list->files);
    arena_free(&list->memory);
    *list = (listing){0};
}

bool listing_add(listing *list, listed_file file, error *err)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        listed_file *files = realloc(list->files, capacity * sizeof *files);
        if (!files)
            return FAIL_NO_MEMORY(err);
        list->files = files;
        list->capacity = capacity;
    }
    listed_file copy = {.path = arena_text(&list->memory, file.path, strlen(file.path)), .bytes = file.bytes};
    if (file.checksum)
        copy.checksum = arena_text(&list->memory, file.checksum, strlen(file.checksum));
    if (!copy.path || (file.checksum && !copy.checksum))
        return FAIL_NO_MEMORY(err);
    list->files[list->count++] = copy;
    return true;
}

static bool collect(http_get *get, const char *data, size_t length, error *err)
{
    bytes *body = get->context;
    if (body->length + length > (size_t)REPLY_MIB_LIMIT << 20)
        return FAIL(err, HEARTH_IO, "the hub's answer is over the limit of %d MiB", REPLY_MIB_LIMIT);
    bytes_append(body, data, length);
    return !body->failed || FAIL_NO_MEMORY(err);
}

typedef struct inquiry {
    http_client *client;
    const char *repository;
    bool retries;
} inquiry;

/* A hub that never answered is not asked again: the machine is most likely offline. */
static bool get_body(const inquiry *q, http_get *get, error *err)
{
    for (int failures = 1;; failures++) {
        error why = {0};
        if (http_run(q->client, get, &why))
            return true;
        if (!q->retries || !get->worth_retrying || !get->status || !http_pause(get, failures, &why))
            return FAIL(err, why.status, "%s", why.message);
        bytes_free(get->context);
    }
}

/* Frees `path`. */
static json_t *get_json(const inquiry *q, bytes *path, http_get *get, error *err)
{
    bytes body = {0};
    *get = (http_get){.path = path->data, .receive = collect, .context = &body};
    bool ok = path->failed ? FAIL_NO_MEMORY(err) : get_body(q, get, err);
    error why;
    json_t *answer = ok ? json_read(body.data, body.length, (json_rules){0}, &why) : NULL;
    if (ok && !answer && why.status == HEARTH_NO_MEMORY)
        (void)FAIL_NO_MEMORY(err);
    else if (ok && !answer)
        error_set(err, HEARTH_IO, "the hub's answer is not JSON; is a proxy or a log-in page in the way?");
    get->context = NULL;
    bytes_free(&body);
    bytes_free(path);
    return answer;
}

static bool fetch_commit(listing *list, const inquiry *q, error *err)
{
    bytes path = {0};
    bytes_format(&path, "/api/models/%s/revision/main", q->repository);
    http_get get;
    json_t *answer = get_json(q, &path, &get, err);
    const char *commit = json_string_value(json_object_get(answer, "sha"));
    bool ok = is_hexadecimal(commit, DIGEST_SHA1_DIGITS);
    if (ok)
        memcpy(list->commit, commit, sizeof list->commit);
    else if (answer)
        error_set(err, HEARTH_IO, "the hub's answer names no valid commit");
    json_decref(answer);
    return ok;
}

static bool add_page(listing *list, const json_t *page, error *err)
{
    if (!json_is_array(page))
        return FAIL(err, HEARTH_IO, "the hub's answer is not a list of files");
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *entry = json_array_get(page, i), *large = json_object_get(entry, "lfs");
        const char *type = json_string_value(json_object_get(entry, "type"));
        listed_file file = {
            .path = json_string_value(json_object_get(entry, "path")),
            .checksum = json_string_value(json_object_get(json_is_object(large) ? large : entry, "oid")),
            .bytes = json_integer_value(json_object_get(entry, "size")),
        };
        if (type && strcmp(type, "file") == 0 && file.path && !listing_add(list, file, err))
            return false;
    }
    return true;
}

static bool fetch_tree(listing *list, const inquiry *q, const char *revision, bool *is_unknown, error *err)
{
    http_get get = {.next_query = "?recursive=true"};
    for (int pages = 0; *get.next_query; pages++) {
        if (pages == PAGE_LIMIT)
            return FAIL(err, HEARTH_IO, "the list of files is over the limit of %d pages", PAGE_LIMIT);
        bytes path = {0};
        bytes_format(&path, "/api/models/%s/tree/%s%s", q->repository, revision, get.next_query);
        json_t *page = get_json(q, &path, &get, err);
        bool ok = page && add_page(list, page, err);
        json_decref(page);
        *is_unknown = !pages && get.status == 404;
        if (!ok)
            return false;
    }
    return true;
}

/* Some mirrors list only branches. Should the branch move meanwhile, a download fails its checksum. */
bool listing_fetch(listing *list, http_client *client, const char *repository, bool retries, error *err)
{
    inquiry q = {client, repository, retries};
    bool is_unknown = false;
    return fetch_commit(list, &q, err) && (fetch_tree(list, &q, list->commit, &is_unknown, err) ||
                                           (is_unknown && fetch_tree(list, &q, "main", &is_unknown, err)));
}

typedef struct scan {
    listing *list;
    const char *folder;
    size_t root_bytes;
    int depth;
    bool ok;
    error *err;
} scan;

static bool scan_entry(const char *name, void *context)
{
    scan *s = context;
    char *path = file_join(s->folder, name, s->err);
    s->ok = path != NULL;
    if (path && file_is_folder(path) && s->depth < FOLDER_DEPTH_LIMIT) {
        scan inner = {s->list, path, s->root_bytes, s->depth + 1, true, s->err};
        shared_file_list(path, scan_entry, &inner);
        s->ok = inner.ok;
    } else if (path && shared_file_size(path) >= 0) {
        s->ok = listing_add(s->list, (listed_file){.path = path + s->root_bytes}, s->err);
    }
    free(path);
    return s->ok;
}

bool listing_scan(listing *list, const char *folder, error *err)
{
    scan s = {list, folder, strlen(folder) + 1, 0, true, err};
    shared_file_list(folder, scan_entry, &s);
    return s.ok;
}
