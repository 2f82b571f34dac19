#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include "faults/inject.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The loader allocates before a sanitizer is ready. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define EXPORTED __attribute__((visibility("default")))

enum { SLOTS = 1 << 16, MOST_FILES = 64, MOST_CALLS = 24 };

static atomic_long left[2] = {-1, -1}; /* for each kind, until its failure */
static atomic_bool has_failed, is_watching;
static long trial;
static void *calls[MOST_CALLS];
static int call_count;

EARLY static bool fails(fault_kind kind)
{
    if (left[kind] < 0 || atomic_fetch_sub(&left[kind], 1) != 0)
        return false;
    call_count = backtrace(calls, MOST_CALLS);
    has_failed = true;
    errno = kind == FAULT_READ ? EIO : ENOMEM;
    return true;
}

void inject_arm(fault_kind kind, long count)
{
    call_count = backtrace(calls, 1) - 1; /* the first call loads a library */
    has_failed = false;
    left[kind] = trial = count;
}

bool inject_disarm(void)
{
    left[FAULT_ALLOCATION] = left[FAULT_READ] = -1;
    return has_failed;
}

void inject_explain(void)
{
    backtrace_symbols_fd(calls, call_count, STDERR_FILENO);
}

/* ---- What is held ---- */

typedef struct held {
    void *block;
    size_t bytes;
    long trial;
} held;

static held slots[SLOTS]; /* a hash table with linear probing */
static size_t held_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_llong mapped_bytes;
static int files_before;

typedef struct code_range {
    uintptr_t inside, start, end;
} code_range;

static code_range system_code[2]; /* the C library and the loader */

static size_t home_of(const void *block)
{
    return (size_t)((uintptr_t)block * 0x9e3779b97f4a7c15u >> 40) % SLOTS;
}

static size_t slot_of(const void *block)
{
    size_t at = home_of(block);
    while (slots[at].block && slots[at].block != block)
        at = (at + 1) % SLOTS;
    return at;
}

static void note(void *block, size_t byte_count)
{
    pthread_mutex_lock(&lock);
    if (++held_count == SLOTS)
        abort();
    slots[slot_of(block)] = (held){block, byte_count, trial};
    pthread_mutex_unlock(&lock);
}

static void forget(const void *block)
{
    pthread_mutex_lock(&lock);
    size_t at = slot_of(block);
    if (slots[at].block) {
        held_count--;
        slots[at].block = NULL;
        while (slots[at = (at + 1) % SLOTS].block) {
            held moved = slots[at];
            slots[at].block = NULL;
            slots[slot_of(moved.block)] = moved;
        }
    }
    pthread_mutex_unlock(&lock);
}

static int find_code(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    code_range *range = context;
    const ElfW(Phdr) *last = object->dlpi_phdr;
    for (const ElfW(Phdr) *part = last; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        last = part->p_type == PT_LOAD ? part : last;
    range->start = object->dlpi_addr;
    range->end = object->dlpi_addr + last->p_vaddr + last->p_memsz;
    return range->inside >= range->start && range->inside < range->end;
}

/* Hearth opens no eventfd. libmicrohttpd 0.9.75 loses its own if it cannot start. */
static int count_files(void)
{
    int count = 0;
    for (int file = 0; file < MOST_FILES; file++) {
        if (fcntl(file, F_GETFD) < 0)
            continue;
        char path[32], target[32] = {0};
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        count += readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "[eventfd]");
    }
    return count;
}

void inject_watch(void)
{
    system_code[0].inside = (uintptr_t)gnu_get_libc_version();
    system_code[1].inside = getauxval(AT_BASE);
    for (int i = 0; i < 2; i++)
        dl_iterate_phdr(find_code, &system_code[i]);
    files_before = count_files();
    mapped_bytes = 0;
    is_watching = true;
}

const char *inject_find_leak(void)
{
    static char text[128];
    is_watching = false;
    *text = 0;
    if (count_files() != files_before)
        snprintf(text, sizeof text, "a file or a socket stays open");
    if (mapped_bytes)
        snprintf(text, sizeof text, "%lld bytes stay mapped", (long long)mapped_bytes);
    for (held *h = slots; held_count; h++) {
        if (h->block)
            snprintf(text, sizeof text, "%zu bytes from trial %ld are never freed", h->bytes, h->trial);
        held_count -= h->block != NULL;
        h->block = NULL;
    }
    return *text ? text : NULL;
}

/* ---- The heap: these take the place of the C library's, and call a sanitizer's if there is one ---- */

// NOLINTBEGIN(bugprone-reserved-identifier)
#define BENEATH(name, glibc_name)                                                                                      \
    __typeof__(name) __libc_##glibc_name;                                                                              \
    EXPORTED __attribute__((weak)) __typeof__(name) __interceptor_##name;                                              \
    EARLY static __typeof__(name) *real_##name(void)                                                                   \
    {                                                                                                                  \
        return __interceptor_##name ? __interceptor_##name : __libc_##glibc_name;                                      \
    }

BENEATH(malloc, malloc)
BENEATH(calloc, calloc)
BENEATH(realloc, realloc)
BENEATH(aligned_alloc, memalign)
BENEATH(free, free)

EARLY static bool counts(const void *caller)
{
    for (int i = 0; i < 2; i++)
        if ((uintptr_t)caller >= system_code[i].start && (uintptr_t)caller < system_code[i].end)
            return false;
    return is_watching;
}

#define ALLOCATE(call, byte_count)                                                                                     \
    bool is_counted = counts(__builtin_return_address(0));                                                             \
    void *block = is_counted && fails(FAULT_ALLOCATION) ? NULL : (call);                                               \
    if (block && is_counted)                                                                                           \
        note(block, byte_count);                                                                                       \
    return block

EARLY static void *release(void *block)
{
    if (block && is_watching)
        forget(block);
    return block;
}

EXPORTED EARLY void *malloc(size_t size)
{
    ALLOCATE(real_malloc()(size), size);
}

EXPORTED EARLY void *calloc(size_t nmemb, size_t size)
{
    ALLOCATE(real_calloc()(nmemb, size), nmemb * size);
}

EXPORTED EARLY void *realloc(void *ptr, size_t size)
{
    ALLOCATE(real_realloc()(release(ptr), size), size);
}

EXPORTED EARLY void *aligned_alloc(size_t alignment, size_t size)
{
    ALLOCATE(real_aligned_alloc()(alignment, size), size);
}

EXPORTED EARLY void free(void *ptr)
{
    real_free()(release(ptr));
}

/* Behind these, the sanitizer would take the loader's memory for a leak. */
EXPORTED int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return true;
}

/* ---- The linker puts these around Hearth's system calls ---- */

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(open);
WRAPPED(opendir);
WRAPPED(fstat);
WRAPPED(read);
WRAPPED(pread);
WRAPPED(mmap);
WRAPPED(munmap);
WRAPPED(pthread_create);

int __wrap_open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    int mode = flags & O_ACCMODE ? va_arg(args, int) : 0;
    va_end(args);
    return fails(FAULT_READ) ? -1 : __real_open(path, flags, mode);
}

DIR *__wrap_opendir(const char *path)
{
    return fails(FAULT_READ) ? NULL : __real_opendir(path);
}

int __wrap_fstat(int file, struct stat *about)
{
    return fails(FAULT_READ) ? -1 : __real_fstat(file, about);
}

ssize_t __wrap_read(int file, void *to, size_t count)
{
    return fails(FAULT_READ) ? -1 : __real_read(file, to, count);
}

ssize_t __wrap_pread(int file, void *to, size_t count, off_t offset)
{
    return fails(FAULT_READ) ? -1 : __real_pread(file, to, count, offset);
}

void *__wrap_mmap(void *at, size_t count, int access, int flags, int file, off_t offset)
{
    void *map = fails(file < 0 ? FAULT_ALLOCATION : FAULT_READ) ? MAP_FAILED
                                                                : __real_mmap(at, count, access, flags, file, offset);
    mapped_bytes += map == MAP_FAILED ? 0 : (long long)(count + 4095) / 4096 * 4096;
    return map;
}

int __wrap_munmap(void *at, size_t count)
{
    mapped_bytes -= (long long)(count + 4095) / 4096 * 4096;
    return __real_munmap(at, count);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*start)(void *), void *context)
{
    return fails(FAULT_ALLOCATION) ? ENOMEM : __real_pthread_create(thread, how, start, context);
}
// NOLINTEND(bugprone-reserved-identifier)
