#include "base/private_file.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

bool private_folder_make(const char *path, error *err)
{
    if (file_is_folder(path))
        return true;
    return file_make_folders(path, err) &&
           (chmod(path, 0700) == 0 || FAIL(err, HEARTH_IO, "cannot make %s private: %s", path, strerror(errno)));
}

uint64_t private_folder_free_bytes(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : 0;
}

/* On failure errno says why, or is 0 at the end of the file. */
static bool transfer(int file, bool writing, char *data, size_t byte_count)
{
    for (size_t done = 0; done < byte_count;) {
        errno = 0;
        ssize_t moved =
            writing ? write(file, data + done, byte_count - done) : read(file, data + done, byte_count - done);
        if (moved <= 0 && errno != EINTR)
            return false;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return true;
}

static bool transfer_parts(int file, bool writing, const file_parts *parts)
{
    return file >= 0 && transfer(file, writing, parts->head, parts->head_bytes) &&
           transfer(file, writing, parts->body, parts->body_bytes);
}

bool private_file_write(const char *path, const file_parts *parts, error *err)
{
    bytes temporary = {0};
    bytes_format(&temporary, "%s.XXXXXX", path);
    if (temporary.failed)
        return FAIL_NO_MEMORY(err);
    int file = mkostemp(temporary.data, O_CLOEXEC);
    bool done = transfer_parts(file, true, parts) && rename(temporary.data, path) == 0;
    if (!done)
        error_set(err, HEARTH_IO, "cannot write %s: %s", path, strerror(errno));
    if (!done && file >= 0)
        unlink(temporary.data);
    if (file >= 0)
        close(file);
    bytes_free(&temporary);
    return done;
}

bool private_file_read(const char *path, const file_parts *parts, error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe of that name must not make us wait */
    bool done = transfer_parts(file, false, parts) ||
                FAIL(err, HEARTH_IO, "cannot read %s: %s", path, errno ? strerror(errno) : "it is cut short");
    if (file >= 0)
        close(file);
    return done;
}

bool private_file_describe(const char *path, file_facts *facts)
{
    struct stat about;
    if (stat(path, &about) || !S_ISREG(about.st_mode))
        return false;
    *facts = (file_facts){(uint64_t)about.st_size, about.st_mtim.tv_sec * INT64_C(1000000000) + about.st_mtim.tv_nsec,
                          about.st_uid == geteuid()};
    return true;
}

void private_file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

void private_file_remove(const char *path)
{
    unlink(path);
}
