#include "base/file.h"

#include "base/entropy.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdlib.h>

struct file_writer {
    handle file;
    bool named; /* `temporary` would stay on the disk */
    bytes path, temporary;
};

static bool open_temporary(file_writer *w, const char *path, error *err)
{
    path_facts about;
    if (!*path)
        return FAIL(err, HEARTH_INVALID, "the name of the file to write is empty");
    if (path_describe(path, &about) && !about.is_plain)
        return FAIL(err, HEARTH_IO, "cannot write %s: it is not a regular file", path);
    uint64_t number;
    if (!entropy_fill(&number, sizeof number, err))
        return false;
    size_t folder_bytes = (size_t)(file_name_of(path) - path);
    bytes folder = {0};
    bytes_append_text(&w->path, path);
    bytes_append(&folder, folder_bytes ? path : "./", folder_bytes ? folder_bytes : 2);
    if (!folder.failed)
        bytes_format(&w->temporary, "%shearth-%016" PRIx64 ".partial", folder.data, number);
    bool has_memory = !w->path.failed && !folder.failed && !w->temporary.failed;
    if (has_memory)
        w->file = handle_open_fleeting(folder.data, w->temporary.data);
    bytes_free(&folder);
    if (!has_memory)
        return FAIL_NO_MEMORY(err);
    if (w->file == NO_HANDLE) {
        w->file = handle_open(w->temporary.data, OPEN_NEW);
        w->named = w->file != NO_HANDLE;
    }
    return w->file != NO_HANDLE || system_fail(err, "write", path);
}

file_writer *file_writer_open(const char *path, error *err)
{
    file_writer *w = malloc(sizeof *w);
    if (w)
        *w = (file_writer){.file = NO_HANDLE};
    if (w ? open_temporary(w, path, err) : FAIL_NO_MEMORY(err))
        return w;
    file_writer_close(w);
    return NULL;
}

bool file_writer_reserve(file_writer *w, uint64_t byte_count, error *err)
{
    /* Any other failure means that this file system cannot reserve, and the writes will tell. */
    int code = handle_reserve(w->file, byte_count) ? 0 : system_code();
    return system_cause_of(code) != CAUSE_NO_ROOM ||
           FAIL(err, HEARTH_IO, "cannot write %s, which needs %.1f MB: %s", w->path.data, (double)byte_count / 1e6,
                system_explain(code).text);
}

bool file_writer_keep_private(file_writer *w, error *err)
{
    return handle_keep_private(w->file) || system_fail(err, "write", w->path.data);
}

bool file_writer_append(file_writer *w, const void *data, size_t byte_count, error *err)
{
    return handle_append(w->file, data, byte_count) || system_fail(err, "write", w->path.data);
}

bool file_writer_commit(file_writer *w, error *err)
{
    if (!handle_flush(w->file) || (!w->named && !handle_keep(w->file, w->temporary.data)))
        return system_fail(err, "write", w->path.data);
    w->named = !path_rename(w->temporary.data, w->path.data);
    return !w->named || system_fail(err, "write", w->path.data);
}

void file_writer_close(file_writer *w)
{
    if (!w)
        return;
    handle_close(w->file);
    if (w->named)
        path_remove(w->temporary.data);
    bytes_free(&w->temporary);
    bytes_free(&w->path);
    free(w);
}

bool file_write(const char *path, const void *data, size_t byte_count, error *err)
{
    file_writer *w = file_writer_open(path, err);
    bool ok = w && file_writer_append(w, data, byte_count, err) && file_writer_commit(w, err);
    file_writer_close(w);
    return ok;
}
