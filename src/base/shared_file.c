#include "base/shared_file.h"

#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct shared_file {
    int descriptor;
    char path[];
};

static bool check(bool ok, const char *verb, const char *path, error *err)
{
    return ok || FAIL(err, HEARTH_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

shared_file *shared_file_open(const char *path, error *err)
{
    shared_file *f = malloc(sizeof *f + strlen(path) + 1);
    if (!f) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memcpy(f->path, path, strlen(path) + 1);
    f->descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (check(f->descriptor >= 0, "open", path, err))
        return f;
    free(f);
    return NULL;
}

void shared_file_close(shared_file *f)
{
    if (f)
        close(f->descriptor);
    free(f);
}

static bool take_lock(const shared_file *f, const char *waiting_notice, error *err)
{
    if (flock(f->descriptor, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        log_line(LOG_NOTICE, "%s", waiting_notice);
    while (flock(f->descriptor, LOCK_EX) != 0)
        if (errno != EINTR)
            return check(false, "lock", f->path, err);
    return true;
}

shared_file *shared_file_lock(const char *path, const char *waiting_notice, error *err)
{
    for (;;) {
        shared_file *f = shared_file_open(path, err);
        struct stat held, named;
        if (!f || !take_lock(f, waiting_notice, err) || !check(fstat(f->descriptor, &held) == 0, "lock", path, err)) {
            shared_file_close(f);
            return NULL;
        }
        /* The last holder may have removed the file, and a lock on that one keeps nobody out. */
        if (stat(path, &named) == 0 && named.st_dev == held.st_dev && named.st_ino == held.st_ino)
            return f;
        shared_file_close(f);
    }
}

bool shared_file_read(shared_file *f, int64_t offset, void *data, size_t *count, error *err)
{
    ssize_t got = pread(f->descriptor, data, *count, offset);
    *count = got < 0 ? 0 : (size_t)got;
    return check(got >= 0, "read", f->path, err);
}

bool shared_file_append(shared_file *f, const void *data, size_t count, error *err)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(f->descriptor, (const char *)data + done, count - done);
        if (!check(written >= 0 || errno == EINTR, "write", f->path, err))
            return false;
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

bool shared_file_clear(shared_file *f, error *err)
{
    return check(ftruncate(f->descriptor, 0) == 0, "empty", f->path, err);
}

bool shared_file_rename(shared_file *f, const char *path, error *err)
{
    return check(fsync(f->descriptor) == 0, "write", f->path, err) &&
           check(rename(f->path, path) == 0, "make", path, err);
}

bool shared_file_link(const char *path, const char *target, error *err)
{
    return check(unlink(path) == 0 || errno == ENOENT, "replace", path, err) &&
           check(symlink(target, path) == 0, "make the link", path, err);
}

int64_t shared_file_size(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : -1;
}

void shared_file_list(const char *folder, bool (*visit)(const char *name, void *context), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 && !visit(entry->d_name, context))
            break;
    closedir(listing);
}
