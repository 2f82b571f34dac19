#include "base/file.h"

#include "base/common.h"
#include "base/random.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_errno(error *err, const char *verb, const char *path)
{
    return FAIL(err, errno == ENOMEM ? HEARTH_NO_MEMORY : HEARTH_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

bool file_exists(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool file_is_same(const char *path, const char *other)
{
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool make_folder(const char *path, error *err)
{
    if (file_is_folder(path) || mkdir(path, 0777) == 0)
        return true;
    if (errno == EEXIST && file_is_folder(path)) /* another process was quicker */
        return true;
    return fail_errno(err, "make the folder", path);
}

bool file_make_folders(const char *path, error *err)
{
    char *above = strdup(path);
    if (!above)
        return FAIL_NO_MEMORY(err);
    bool ok = true;
    for (char *slash = strchr(above, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        ok = slash == above || make_folder(above, err);
        *slash = '/';
    }
    free(above);
    return ok && make_folder(path, err);
}

char *file_join(const char *folder, const char *name, error *err)
{
    size_t length = strlen(folder);
    bytes path = {0};
    bytes_format(&path, "%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "", name);
    if (path.failed)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return path.data;
}

static bool read_to_end(int file, const char *path, size_t limit_bytes, bytes *content, error *err)
{
    char chunk[1 << 16];
    for (size_t total = 0;;) {
        ssize_t got = read(file, chunk, sizeof chunk);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return fail_errno(err, "read", path);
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

char *file_cache_folder(const char *name, error *err)
{
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_caches = caches && *caches == '/';
    if (!has_caches && !(home && *home)) {
        error_set(err, HEARTH_IO, "HOME is not set");
        return NULL;
    }
    char *all = has_caches ? file_join(caches, "hearth", err) : file_join(home, ".cache/hearth", err);
    char *path = all ? file_join(all, name, err) : NULL;
    free(all);
    return path;
}

bool file_read(const char *path, size_t limit_bytes, bytes *content, error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_errno(err, "open", path);
    bool ok = read_to_end(file, path, limit_bytes, content, err);
    close(file);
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

typedef struct listed_map {
    file_map map;
    struct listed_map *older;
    char path[];
} listed_map;

static pthread_mutex_t maps_lock = PTHREAD_MUTEX_INITIALIZER;
static listed_map *newest_map;

static bool map_open_file(file_map *map, int file, const char *path, error *err)
{
    struct stat about;
    if (fstat(file, &about))
        return fail_errno(err, "read", path);
    if (!S_ISREG(about.st_mode))
        return FAIL(err, HEARTH_IO, "%s is not a regular file", path);
    if (about.st_size == 0)
        return true;
    void *data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED)
        return fail_errno(err, "map", path);
    *map = (file_map){.data = data, .bytes = (size_t)about.st_size, .disk = about.st_dev, .inode = about.st_ino};
    return true;
}

file_map *file_map_open(const char *path, error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe would wait for a writer */
    if (file < 0) {
        fail_errno(err, "open", path);
        return NULL;
    }
    size_t path_bytes = strlen(path) + 1;
    listed_map *entry = calloc(1, sizeof *entry + path_bytes);
    bool ok = entry ? map_open_file(&entry->map, file, path, err) : FAIL_NO_MEMORY(err);
    close(file);
    if (!ok) {
        free(entry);
        return NULL;
    }
    entry->map.path = memcpy(entry->path, path, path_bytes);
    pthread_mutex_lock(&maps_lock);
    entry->older = newest_map;
    newest_map = entry;
    pthread_mutex_unlock(&maps_lock);
    return &entry->map;
}

void file_map_close(file_map *map)
{
    if (!map)
        return;
    pthread_mutex_lock(&maps_lock);
    listed_map **link = &newest_map;
    while (&(*link)->map != map)
        link = &(*link)->older;
    *link = (*link)->older;
    pthread_mutex_unlock(&maps_lock);
    if (map->data)
        munmap((void *)map->data, map->bytes);
    free(map);
}

const file_map *file_map_find(const void *data)
{
    pthread_mutex_lock(&maps_lock);
    const listed_map *entry = newest_map;
    while (entry && (uintptr_t)data - (uintptr_t)entry->map.data >= entry->map.bytes)
        entry = entry->older;
    pthread_mutex_unlock(&maps_lock);
    return entry ? &entry->map : NULL;
}

void file_release_pages(const void *data, size_t byte_count)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t lead = (page_bytes - (uintptr_t)data % page_bytes) % page_bytes;
    if (byte_count >= lead + page_bytes)
        madvise((char *)data + lead, (byte_count - lead) / page_bytes * page_bytes, MADV_DONTNEED);
}

struct file_writer {
    int file;
    bool named; /* `temporary` is on the disk */
    char *path;
    bytes temporary;
};

/* Linux can make a file with no name, and name it later through /proc. */
static int open_unnamed(const char *folder)
{
#ifdef O_TMPFILE
    if (file_is_folder("/proc/self/fd"))
        return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    (void)folder;
    return -1;
}

static bool open_temporary(file_writer *w, const char *path, error *err)
{
    struct stat about;
    if (!*path)
        return FAIL(err, HEARTH_INVALID, "the name of the file to write is empty");
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return FAIL(err, HEARTH_IO, "cannot write %s: it is not a regular file", path);
    const char *slash = strrchr(path, '/');
    w->path = strdup(path);
    bytes_append(&w->temporary, slash ? path : "./", slash ? (size_t)(slash + 1 - path) : 2);
    if (!w->path || w->temporary.failed)
        return FAIL_NO_MEMORY(err);
    w->file = open_unnamed(w->temporary.data);

    uint64_t seed = (uint64_t)clock_us() ^ (uint64_t)getpid() << 40 ^ (uintptr_t)w;
    bytes_format(&w->temporary, "hearth-%016" PRIx64 ".partial", random_bits(&seed));
    if (w->temporary.failed)
        return FAIL_NO_MEMORY(err);
    if (w->file < 0) {
        w->file = open(w->temporary.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        w->named = w->file >= 0;
    }
    return w->file >= 0 || fail_errno(err, "write", path);
}

file_writer *file_writer_open(const char *path, error *err)
{
    file_writer *w = malloc(sizeof *w);
    if (w)
        *w = (file_writer){.file = -1};
    if (w ? open_temporary(w, path, err) : FAIL_NO_MEMORY(err))
        return w;
    file_writer_close(w);
    return NULL;
}

bool file_writer_reserve(file_writer *w, uint64_t byte_count, error *err)
{
#ifdef FALLOC_FL_KEEP_SIZE
    /* Any other failure means that this file system cannot reserve, and the writes will tell. */
    if (fallocate(w->file, FALLOC_FL_KEEP_SIZE, 0, (off_t)byte_count) &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return FAIL(err, HEARTH_IO, "cannot write %s, which needs %.1f MB: %s", w->path, (double)byte_count / 1e6,
                    strerror(errno));
#else
    (void)w, (void)byte_count, (void)err;
#endif
    return true;
}

bool file_writer_keep_private(file_writer *w, error *err)
{
    return fchmod(w->file, 0600) == 0 || errno == EPERM /* no modes there */ || fail_errno(err, "write", w->path);
}

bool file_writer_append(file_writer *w, const void *data, size_t byte_count, error *err)
{
    for (size_t done = 0; done < byte_count;) {
        ssize_t put = write(w->file, (const char *)data + done, MIN(byte_count - done, (size_t)1 << 30));
        if (put < 0 && errno != EINTR)
            return fail_errno(err, "write", w->path);
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool file_writer_commit(file_writer *w, error *err)
{
    if (fsync(w->file) && errno != EINVAL)
        return fail_errno(err, "write", w->path);
    if (!w->named) { /* a link cannot replace a file, so it takes the temporary name first */
        char handle[32];
        snprintf(handle, sizeof handle, "/proc/self/fd/%d", w->file);
        if (linkat(AT_FDCWD, handle, AT_FDCWD, w->temporary.data, AT_SYMLINK_FOLLOW))
            return fail_errno(err, "write", w->path);
        w->named = true;
    }
    if (rename(w->temporary.data, w->path))
        return fail_errno(err, "write", w->path);
    w->named = false;
    return true;
}

void file_writer_close(file_writer *w)
{
    if (!w)
        return;
    if (w->file >= 0)
        close(w->file);
    if (w->named)
        unlink(w->temporary.data);
    bytes_free(&w->temporary);
    free(w->path);
    free(w);
}

bool file_write(const char *path, const void *data, size_t byte_count, error *err)
{
    file_writer *w = file_writer_open(path, err);
    bool ok = w && file_writer_append(w, data, byte_count, err) && file_writer_commit(w, err);
    file_writer_close(w);
    return ok;
}
