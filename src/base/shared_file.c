#include "base/shared_file.h"

#include "base/log.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

struct shared_file {
    handle file;
    char path[];
};

shared_file *shared_file_open(const char *path, error *err)
{
    shared_file *f = malloc(sizeof *f + strlen(path) + 1);
    if (!f) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memcpy(f->path, path, strlen(path) + 1);
    f->file = handle_open(path, OPEN_GROWING);
    if (f->file != NO_HANDLE)
        return f;
    system_fail(err, "open", path);
    free(f);
    return NULL;
}

void shared_file_close(shared_file *f)
{
    if (f)
        handle_close(f->file);
    free(f);
}

static bool take_lock(const shared_file *f, const char *waiting_notice)
{
    if (handle_lock(f->file, false))
        return true;
    if (system_cause_of(system_code()) == CAUSE_LOCKED)
        log_line(LOG_NOTICE, "%s", waiting_notice);
    return handle_lock(f->file, true);
}

shared_file *shared_file_lock(const char *path, const char *waiting_notice, error *err)
{
    for (;;) {
        shared_file *f = shared_file_open(path, err);
        if (!f)
            return NULL;
        path_facts held, named;
        if (!take_lock(f, waiting_notice) || !handle_describe(f->file, &held)) {
            system_fail(err, "lock", path);
            shared_file_close(f);
            return NULL;
        }
        /* The last holder may have removed the file, and a lock on that one keeps nobody out. */
        if (path_describe(path, &named) && named.disk == held.disk && named.inode == held.inode)
            return f;
        shared_file_close(f);
    }
}

bool shared_file_read(shared_file *f, int64_t offset, void *data, size_t *count, error *err)
{
    int64_t got = handle_read_at(f->file, data, *count, (uint64_t)offset);
    *count = got < 0 ? 0 : (size_t)got;
    return got >= 0 || system_fail(err, "read", f->path);
}

bool shared_file_append(shared_file *f, const void *data, size_t count, error *err)
{
    return handle_append(f->file, data, count) || system_fail(err, "write", f->path);
}

bool shared_file_clear(shared_file *f, error *err)
{
    return handle_empty(f->file) || system_fail(err, "empty", f->path);
}

bool shared_file_rename(shared_file *f, const char *path, error *err)
{
    if (!handle_flush(f->file))
        return system_fail(err, "write", f->path);
    return path_rename(f->path, path) || system_fail(err, "make", path);
}

bool shared_file_link(const char *path, const char *target, error *err)
{
    if (!path_remove(path) && system_cause_of(system_code()) != CAUSE_MISSING)
        return system_fail(err, "replace", path);
    return path_link(path, target) || system_fail(err, "make the link", path);
}

int64_t shared_file_size(const char *path)
{
    path_facts about;
    return path_describe(path, &about) && about.is_plain ? (int64_t)about.bytes : -1;
}
