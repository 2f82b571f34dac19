#include "base/direct_file.h"

#include "base/system.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { ENDS_EARLY = -1 };

struct direct_file {
    const file_map *map;
    handle buffered, direct;
    atomic_bool refused; /* some file systems open a file for direct reads, and fail every one */
    bool cached;
};

static handle open_same(const file_map *map, handle_mode mode, error *err)
{
    handle file = handle_open(map->path, mode);
    path_facts about;
    if (file == NO_HANDLE || !handle_describe(file, &about))
        system_fail(err, "open", map->path);
    else if (about.disk != map->disk || about.inode != map->inode)
        error_set(err, HEARTH_IO, "%s was replaced while it was in use", map->path);
    else
        return file;
    handle_close(file);
    return NO_HANDLE;
}

direct_file *direct_file_open(const file_map *map, bool cached, error *err)
{
    direct_file *f = malloc(sizeof *f);
    if (!f) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *f =
        (direct_file){.map = map, .buffered = open_same(map, cached ? OPEN_AT : OPEN_SCATTERED, err), .cached = cached};
    if (f->buffered == NO_HANDLE) {
        free(f);
        return NULL;
    }
    f->direct = cached ? NO_HANDLE : open_same(map, OPEN_DIRECT, NULL);
    return f;
}

void direct_file_close(direct_file *f)
{
    if (!f)
        return;
    handle_close(f->buffered);
    handle_close(f->direct);
    free(f);
}

static int read_from(handle file, char *to, uint64_t offset, size_t byte_count, size_t room_bytes)
{
    for (size_t done = 0; done < byte_count;) {
        int64_t got = handle_read_at(file, to + done, room_bytes - done, offset + done);
        if (got <= 0)
            return got ? system_code() : ENDS_EARLY;
        done += (size_t)got;
    }
    return 0;
}

int direct_file_read(direct_file *f, void *to, uint64_t offset, size_t byte_count)
{
    bool direct = f->direct != NO_HANDLE && !atomic_load(&f->refused);
    size_t sectors_bytes = ROUND_UP(byte_count, SECTOR_BYTES);
    int code = direct ? read_from(f->direct, to, offset, byte_count, sectors_bytes) : 0;
    if (direct && system_cause_of(code) != CAUSE_NO_DIRECT)
        return code;
    code = read_from(f->buffered, to, offset, byte_count, byte_count);
    if (direct && !code)
        atomic_store(&f->refused, true);
    if (!f->cached)
        handle_forget(f->buffered, offset, sectors_bytes);
    return code;
}

void direct_file_explain(const direct_file *f, int code, error *err)
{
    error_set(err, HEARTH_IO, "cannot read %s: %s", f->map->path,
              code == ENDS_EARLY ? "it has become shorter" : system_explain(code).text);
}
