#include "cli/console.h"

#include "base/common.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/thread.h"
#include "text/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { BAR_CELLS = 20, LABEL_BYTES = 128, TERMINAL_PERIOD_US = 200000, FILE_PERIOD_US = 5000000 };

static struct {
    bool quiet, has_terminal;
    atomic_bool is_drawn; /* the log may come from any thread */
    char what[LABEL_BYTES];
    int64_t start_us, shown_us;
    uint64_t start_bytes;
} bar;

static FILE *log_copy;
static bytes held_lines; /* each ends in a NUL */

static void erase_bar(void)
{
    if (!atomic_exchange(&bar.is_drawn, false))
        return;
    fputs("\r\033[K", stderr);
    fflush(stderr);
}

static void print_line(const char *kind, const char *line)
{
    fprintf(stderr, "hearth: %s%s\n", kind, line);
    fflush(stderr);
    if (log_copy) {
        fprintf(log_copy, "hearth: %s%s\n", kind, line);
        fflush(log_copy);
    }
}

static void print_log(int level, const char *line, void *context)
{
    (void)level;
    (void)context;
    erase_bar();
    if (!bar.quiet)
        print_line("", line);
}

void console_print_error(const hearth_error *err)
{
    erase_bar();
    print_line("error: ", err->message);
}

bool console_copy_log(const char *path, hearth_error *err)
{
    log_copy = file_open_stream(path, "ab");
    return log_copy || FAIL(err, HEARTH_IO, "--log-file: cannot open %s: %s", path, strerror(errno));
}

static void hold_line(int level, const char *line, void *context)
{
    bytes_append(&held_lines, line, strlen(line) + 1);
    if (held_lines.failed)
        print_log(level, line, context);
}

void console_hold_log(void)
{
    hearth_log(HEARTH_LOG_INFO, hold_line, NULL);
}

void console_start(console_level level)
{
    bar.quiet = level == CONSOLE_QUIET;
    bar.has_terminal = stream_is_terminal(stderr);
    hearth_log(level == CONSOLE_VERBOSE ? HEARTH_LOG_DEBUG : HEARTH_LOG_INFO, print_log, NULL);
    for (size_t at = 0; at < held_lines.length; at += strlen(held_lines.data + at) + 1)
        print_log(HEARTH_LOG_INFO, held_lines.data + at, NULL);
    bytes_free(&held_lines);
}

short_text describe_bytes(double count)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (count /= 1024; fabs(count) >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        count /= 1024;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.2f %s", count, units[unit]);
    return out;
}

short_text describe_parameters(uint64_t count)
{
    bool billions = count >= 1000000000;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.2f %s", (double)count / (billions ? 1e9 : 1e6), billions ? "B" : "M");
    return out;
}

short_text describe_cache_type(const char *name)
{
    short_text out = {0};
    for (size_t i = 0; name[i] && i + 1 < sizeof out.text; i++)
        out.text[i] = (char)tolower((unsigned char)name[i]);
    return out;
}

static void show_progress(uint64_t done_bytes, uint64_t total_bytes, double bytes_per_second)
{
    char label[LABEL_BYTES];
    memcpy(label, bar.what, sizeof label);
    log_flatten(label);
    double share = total_bytes ? MIN(1, (double)done_bytes / (double)total_bytes) : 0;
    char amount[64];
    if (total_bytes)
        snprintf(amount, sizeof amount, "%3.0f%% of %s", 100 * share, describe_bytes((double)total_bytes).text);
    else
        snprintf(amount, sizeof amount, "%s", describe_bytes((double)done_bytes).text);
    if (!bar.has_terminal) {
        log_line(LOG_INFO, "%s: %s, %s/s", label, amount, describe_bytes(bytes_per_second).text);
        return;
    }
    char cells[BAR_CELLS + 1] = {0};
    for (int i = 0; i < BAR_CELLS; i++)
        cells[i] = i < share * BAR_CELLS ? '#' : '.';
    /* Wrapping is off while the line is written, so that a narrow window cuts it. */
    fprintf(stderr, "\r\033[?7l[%s] %s, %s/s  %s\033[K\033[?7h", cells, amount, describe_bytes(bytes_per_second).text,
            label);
    fflush(stderr);
    bar.is_drawn = true;
}

void console_progress(const char *what, uint64_t done_bytes, uint64_t total_bytes, void *context)
{
    (void)context;
    int64_t now_us = clock_us();
    if (!bar.start_us)
        bar.shown_us = now_us;
    if (!bar.start_us || strncmp(what, bar.what, sizeof bar.what - 1) != 0 || done_bytes < bar.start_bytes) {
        snprintf(bar.what, sizeof bar.what, "%s", what);
        bar.start_us = now_us;
        bar.start_bytes = done_bytes;
    }
    if (bar.quiet || now_us - bar.shown_us < (bar.has_terminal ? TERMINAL_PERIOD_US : FILE_PERIOD_US))
        return;
    bar.shown_us = now_us;
    show_progress(done_bytes, total_bytes,
                  (double)(done_bytes - bar.start_bytes) * 1e6 / (double)MAX(1, now_us - bar.start_us));
}

void console_end_progress(void)
{
    erase_bar();
    bar.start_us = 0;
}

void console_print_text(FILE *out, const char *text, size_t length)
{
    if (!stream_is_terminal(out)) {
        fwrite(text, 1, length, out);
        return;
    }
    const unsigned char *c = (const unsigned char *)text;
    for (size_t i = 0; i < length; i++) {
        bool is_c1_control = c[i] == 0xc2 && i + 1 < length && c[i + 1] >= 0x80 && c[i + 1] < 0xa0;
        if (is_c1_control)
            i++;
        else if ((c[i] >= 0x20 && c[i] != 0x7f) || c[i] == '\n' || c[i] == '\t')
            fputc(c[i], out);
    }
}

bool console_print_json(json_t *value, hearth_error *err)
{
    bytes line = {0};
    json_write(&line, value);
    bool ok = value && !line.failed;
    if (ok)
        puts(line.data);
    bytes_free(&line);
    json_decref(value);
    return ok || FAIL_NO_MEMORY(err);
}
