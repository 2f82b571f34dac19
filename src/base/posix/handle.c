/* Open files. */
#include "base/file.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES_AT_ONCE = 1 << 30 };

static handle open_for_offsets(const char *path, int flags)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    if (file < 0 || fcntl(file, F_SETFL, flags) == 0)
        return file;
    close(file);
    return NO_HANDLE;
}

handle handle_open(const char *path, handle_mode mode)
{
    switch (mode) {
    case OPEN_STREAM:
        return open(path, O_RDONLY | O_CLOEXEC);
    case OPEN_FILE:
        return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    case OPEN_NEW:
    case OPEN_NEW_PRIVATE:
        return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode == OPEN_NEW ? 0666 : 0600);
    case OPEN_GROWING:
        return open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    default:
        break;
    }
    handle h = open_for_offsets(path, mode == OPEN_DIRECT ? O_DIRECT : 0);
    if (h != NO_HANDLE && mode == OPEN_SCATTERED)
        posix_fadvise((int)h, 0, 0, POSIX_FADV_RANDOM);
    return h;
}

/* Linux can make a file with no name, and name it later through /proc. */
handle handle_open_fleeting(const char *folder, const char *path)
{
    (void)folder, (void)path;
#ifdef O_TMPFILE
    if (file_is_folder("/proc/self/fd"))
        return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    return NO_HANDLE;
}

bool handle_keep(handle h, const char *path)
{
    char unnamed[32];
    snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", (int)h);
    return linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

void handle_close(handle h)
{
    if (h != NO_HANDLE)
        close((int)h);
}

int64_t handle_read(handle h, void *to, size_t room_bytes)
{
    ssize_t got;
    while ((got = read((int)h, to, room_bytes)) < 0 && errno == EINTR)
        ;
    return got;
}

int64_t handle_read_at(handle h, void *to, size_t room_bytes, uint64_t offset)
{
    ssize_t got;
    while ((got = pread((int)h, to, room_bytes, (off_t)offset)) < 0 && errno == EINTR)
        ;
    return got;
}

void handle_forget(handle h, uint64_t offset, size_t byte_count)
{
    posix_fadvise((int)h, (off_t)offset, (off_t)byte_count, POSIX_FADV_DONTNEED);
}

bool handle_append(handle h, const void *data, size_t byte_count)
{
    for (size_t done = 0; done < byte_count;) {
        ssize_t put = write((int)h, (const char *)data + done, MIN(byte_count - done, MOST_BYTES_AT_ONCE));
        if (put < 0 && errno != EINTR)
            return false;
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool handle_empty(handle h)
{
    return ftruncate((int)h, 0) == 0;
}

bool handle_flush(handle h)
{
    return fsync((int)h) == 0 || errno == EINVAL;
}

bool handle_keep_private(handle h)
{
    return fchmod((int)h, 0600) == 0 || errno == EPERM;
}

bool handle_reserve(handle h, uint64_t byte_count)
{
#ifdef FALLOC_FL_KEEP_SIZE
    return fallocate((int)h, FALLOC_FL_KEEP_SIZE, 0, (off_t)byte_count) == 0;
#else
    (void)h, (void)byte_count;
    return true;
#endif
}

bool handle_lock(handle h, bool wait)
{
    while (flock((int)h, wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

const void *handle_map(handle h, size_t byte_count)
{
    void *data = mmap(NULL, byte_count, PROT_READ, MAP_SHARED, (int)h, 0);
    return data == MAP_FAILED ? NULL : data;
}

void handle_unmap(const void *data, size_t byte_count)
{
    munmap((void *)data, byte_count);
}
