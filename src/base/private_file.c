#include "base/private_file.h"

#include "base/entropy.h"
#include "base/file.h"
#include "base/system.h"

#include <inttypes.h>

bool private_folder_make(const char *path, error *err)
{
    if (file_is_folder(path))
        return true;
    return file_make_folders(path, err) &&
           (path_keep_folder_private(path) ||
            FAIL(err, HEARTH_IO, "cannot make %s private: %s", path, system_explain(system_code()).text));
}

bool private_file_write(const char *path, const file_parts *parts, error *err)
{
    uint64_t number;
    if (!entropy_fill(&number, sizeof number, err))
        return false;
    bytes temporary = {0};
    bytes_format(&temporary, "%s.%06" PRIx64, path, number >> 40);
    if (temporary.failed)
        return FAIL_NO_MEMORY(err);
    handle file = handle_open(temporary.data, OPEN_NEW_PRIVATE);
    bool done = (file != NO_HANDLE && handle_append(file, parts->head, parts->head_bytes) &&
                 handle_append(file, parts->body, parts->body_bytes) && path_rename(temporary.data, path)) ||
                system_fail(err, "write", path);
    handle_close(file);
    if (!done && file != NO_HANDLE)
        path_remove(temporary.data);
    bytes_free(&temporary);
    return done;
}

static bool read_part(handle file, char *to, size_t byte_count, const char *path, error *err)
{
    for (size_t done = 0; done < byte_count;) {
        int64_t got = handle_read(file, to + done, byte_count - done);
        if (got <= 0)
            return got ? system_fail(err, "read", path) : FAIL(err, HEARTH_IO, "cannot read %s: it is cut short", path);
        done += (size_t)got;
    }
    return true;
}

bool private_file_read(const char *path, const file_parts *parts, error *err)
{
    handle file = handle_open(path, OPEN_FILE);
    if (file == NO_HANDLE)
        return system_fail(err, "read", path);
    bool done = read_part(file, parts->head, parts->head_bytes, path, err) &&
                read_part(file, parts->body, parts->body_bytes, path, err);
    handle_close(file);
    return done;
}

bool private_file_describe(const char *path, file_facts *facts)
{
    path_facts about;
    if (!path_describe(path, &about) || !about.is_plain)
        return false;
    *facts = (file_facts){about.bytes, about.changed_ns, path_is_mine(path)};
    return true;
}

void private_file_remove(const char *path)
{
    path_remove(path);
}
