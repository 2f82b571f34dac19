#include "base/file.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

bool file_exists(const char *path)
{
    return path_describe(path, &(path_facts){0});
}

bool file_is_folder(const char *path)
{
    path_facts about;
    return path_describe(path, &about) && about.is_folder;
}

bool file_is_same(const char *path, const char *other)
{
    path_facts a, b;
    return path_describe(path, &a) && path_describe(other, &b) && a.disk == b.disk && a.inode == b.inode;
}

const char *file_name_of(const char *path)
{
    for (const char *separator; (separator = strpbrk(path, FILE_SEPARATORS));)
        path = separator + 1;
    return path;
}

/* From the end, since the start of a network path is no folder. `path` is as it was afterwards. */
static bool make_folders(char *path, error *err)
{
    if (file_is_folder(path))
        return true;
    size_t name_at = (size_t)(file_name_of(path) - path);
    if (name_at > 1) {
        char separator = path[name_at - 1];
        path[name_at - 1] = 0;
        bool has_parent = make_folders(path, err);
        path[name_at - 1] = separator;
        if (!has_parent)
            return false;
    }
    if (path_make_folder(path))
        return true;
    error why;
    system_fail(&why, "make the folder", path);
    return file_is_folder(path) /* another process was quicker */ || FAIL(err, why.status, "%s", why.message);
}

bool file_make_folders(const char *path, error *err)
{
    bytes copy = {0};
    bytes_append_text(&copy, path);
    bool ok = copy.failed ? FAIL_NO_MEMORY(err) : make_folders(copy.data, err);
    bytes_free(&copy);
    return ok;
}

char *file_join(const char *folder, const char *name, error *err)
{
    bytes path = {0};
    bytes_format(&path, "%s%s%s", folder, *file_name_of(folder) ? "/" : "", name);
    if (path.failed)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return path.data;
}

char *file_cache_folder(const char *name, error *err)
{
    const char *parent, *below;
    char *all = system_caches(&parent, &below, err) ? file_join(parent, below, err) : NULL;
    char *ours = all ? file_join(all, "hearth", err) : NULL;
    char *path = ours ? file_join(ours, name, err) : NULL;
    free(all);
    free(ours);
    return path;
}

static bool read_to_end(handle file, const char *path, size_t limit_bytes, bytes *content, error *err)
{
    char chunk[1 << 16];
    for (size_t total = 0;;) {
        int64_t got = handle_read(file, chunk, sizeof chunk);
        if (got < 0)
            return system_fail(err, "read", path);
        total += (size_t)got;
        if (total > limit_bytes)
            return FAIL(err, HEARTH_INVALID, "%s is larger than the limit of %zu bytes", path, limit_bytes);
        bytes_append(content, chunk, (size_t)got);
        if (content->failed)
            return FAIL_NO_MEMORY(err);
        if (got == 0)
            return true;
    }
}

bool file_read(const char *path, size_t limit_bytes, bytes *content, error *err)
{
    handle file = handle_open(path, OPEN_STREAM);
    if (file == NO_HANDLE)
        return system_fail(err, "open", path);
    bool ok = read_to_end(file, path, limit_bytes, content, err);
    handle_close(file);
    return ok;
}

bool file_read_text(const char *path, size_t limit_bytes, bytes *content, error *err)
{
    size_t start = content->length;
    if (!file_read(path, limit_bytes, content, err))
        return false;
    char *text = content->data + start;
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0) {
        memmove(text, text + 3, content->length - start - 3);
        bytes_truncate(content, content->length - 3);
    }
    return true;
}
