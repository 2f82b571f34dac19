#include "support/scratch.h"

#include "fuzz/fuzz.h"

#include "base/log.h"

#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/time.h>

enum { MOST_SECONDS = 20 }; /* of a processor, so that a busy machine does not look like a hang */

void fuzz_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    abort();
}

static void discard_line(int level, const char *line, void *context)
{
    (void)level, (void)line, (void)context;
}

static void report_hang(int number)
{
    (void)number;
    static const char message[] = "the input takes too long\n";
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    abort();
}

static void leave(void)
{
    scratch_leave(NULL);
}

void fuzz_start(void)
{
    REQUIRE(!scratch_enter(NULL) && !atexit(leave));
    log_configure(LOG_DEBUG, discard_line, NULL);
    signal(SIGPROF, report_hang);
    setenv("CMOCKA_TEST_ABORT", "1", true); /* for the helpers that are shared with unit tests */
}

bool fuzz_check(bool ok, const error *err)
{
    if (!ok && (err->status == HEARTH_OK || err->status == HEARTH_NO_MEMORY || !err->message[0]))
        fuzz_fail("\"%s\" is no reason to refuse", err->message);
    return ok;
}

bool fuzz_run(const void *data, size_t length, error *err)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = MOST_SECONDS}, NULL);
    char *copy = exact_copy((key_text){data, length}, true);
    *err = (error){0};
    bool is_taken = fuzz_check(fuzz_one((key_text){copy, length}, err), err);
    free(copy);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    return is_taken;
}

static key_text take_until(key_text *rest, const char *separator)
{
    const char *end = memmem(rest->data, rest->length, separator, strlen(separator));
    key_text taken = {rest->data, end ? (size_t)(end - rest->data) : rest->length};
    size_t used = taken.length + (end ? strlen(separator) : 0);
    *rest = (key_text){rest->data + used, rest->length - used};
    return taken;
}

key_text take_part(key_text *rest)
{
    return take_until(rest, NEXT_PART);
}

key_text take_line(key_text *rest)
{
    return take_until(rest, "\n");
}

bool text_is(key_text text, const char *other)
{
    return text.length == strlen(other) && !memcmp(text.data, other, text.length);
}

char *exact_copy(key_text text, bool with_nul)
{
    char *copy = calloc(MAX(text.length + with_nul, 1), 1);
    REQUIRE(copy);
    return text.length ? memcpy(copy, text.data, text.length) : copy;
}

void give_seed(seed_sink *take, bytes *text)
{
    take((key_text){text->data, text->length});
    bytes_free(text);
}

void put_file(const char *path, key_text content, uint64_t least_bytes)
{
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(file >= 0 && write(file, content.data, content.length) == (ssize_t)content.length);
    REQUIRE(!ftruncate(file, (off_t)MAX(content.length, least_bytes)) && !close(file));
}

/* ---- The linker puts these around the real ones, so that the sanitizer sees a read past the end of a file ---- */

// NOLINTBEGIN(bugprone-reserved-identifier)
__typeof__(handle_map) __real_handle_map, __wrap_handle_map;
__typeof__(handle_unmap) __real_handle_unmap, __wrap_handle_unmap;

const void *__wrap_handle_map(handle h, size_t byte_count)
{
    const char *data = __real_handle_map(h, byte_count);
    if (data)
        ASAN_POISON_MEMORY_REGION(data + byte_count, -byte_count % 4096);
    return data;
}

void __wrap_handle_unmap(const void *data, size_t byte_count)
{
    ASAN_UNPOISON_MEMORY_REGION((const char *)data + byte_count, -byte_count % 4096);
    __real_handle_unmap(data, byte_count);
}
// NOLINTEND(bugprone-reserved-identifier)
