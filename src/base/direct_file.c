#include "base/direct_file.h"

#include "base/common.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ENDS_EARLY = -1 };

struct direct_file {
    const file_map *map;
    int buffered, direct; /* -1 if not open */
    atomic_bool refused;  /* some file systems accept O_DIRECT in `open`, and fail every read */
    bool cached;
};

static int open_same(const file_map *map, int flags, error *err)
{
    int file = open(map->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    struct stat about;
    if (file < 0 || fstat(file, &about) || fcntl(file, F_SETFL, flags))
        error_set(err, HEARTH_IO, "cannot open %s: %s", map->path, strerror(errno));
    else if (about.st_dev != map->disk || about.st_ino != map->inode)
        error_set(err, HEARTH_IO, "%s was replaced while it was in use", map->path);
    else
        return file;
    if (file >= 0)
        close(file);
    return -1;
}

direct_file *direct_file_open(const file_map *map, bool cached, error *err)
{
    direct_file *f = malloc(sizeof *f);
    if (!f) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *f = (direct_file){.map = map, .buffered = open_same(map, 0, err), .direct = -1, .cached = cached};
    if (f->buffered < 0) {
        free(f);
        return NULL;
    }
    if (!cached) {
        f->direct = open_same(map, O_DIRECT, NULL);
        posix_fadvise(f->buffered, 0, 0, POSIX_FADV_RANDOM);
    }
    return f;
}

void direct_file_close(direct_file *f)
{
    if (!f)
        return;
    close(f->buffered);
    if (f->direct >= 0)
        close(f->direct);
    free(f);
}

static int read_from(int file, char *to, uint64_t offset, size_t byte_count, size_t room_bytes)
{
    for (size_t done = 0; done < byte_count;) {
        ssize_t got = pread(file, to + done, room_bytes - done, (off_t)(offset + done));
        if (got == 0)
            return ENDS_EARLY;
        if (got < 0 && errno != EINTR)
            return errno;
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

int direct_file_read(direct_file *f, void *to, uint64_t offset, size_t byte_count)
{
    bool direct = f->direct >= 0 && !atomic_load(&f->refused);
    size_t sectors_bytes = ROUND_UP(byte_count, SECTOR_BYTES);
    int code = direct ? read_from(f->direct, to, offset, byte_count, sectors_bytes) : 0;
    if (direct && code != EINVAL && code != EFAULT)
        return code;
    code = read_from(f->buffered, to, offset, byte_count, byte_count);
    if (direct && !code)
        atomic_store(&f->refused, true);
    if (!f->cached)
        posix_fadvise(f->buffered, (off_t)offset, (off_t)sectors_bytes, POSIX_FADV_DONTNEED);
    return code;
}

void direct_file_explain(const direct_file *f, int code, error *err)
{
    error_set(err, HEARTH_IO, "cannot read %s: %s", f->map->path,
              code == ENDS_EARLY ? "it has become shorter" : strerror(code));
}
