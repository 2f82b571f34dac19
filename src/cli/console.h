/* What the person sees: the log and one progress bar on standard error, and outside text on standard output. */
#pragma once

#include "hearth.h"

#include <jansson.h>
#include <stdio.h>

typedef enum { CONSOLE_QUIET, CONSOLE_NORMAL, CONSOLE_VERBOSE } console_level;

/* Keeps the log back until console_start, since the flags that say where it goes may themselves get notices. */
void console_hold_log(void);
void console_start(console_level level);

/* Adds the log to the end of this file too, from now until the process ends. Call before other threads start. */
bool console_copy_log(const char *path, hearth_error *err);

/* The last line of a command that has failed. */
void console_print_error(const hearth_error *err);

/* A hearth_progress for one thread at a time. Short work shows nothing; a file gets a line now and then, not a bar. */
void console_progress(const char *what, uint64_t done_bytes, uint64_t total_bytes, void *context);
void console_end_progress(void);

/* Prints a model's text. On a terminal, control characters other than newline and tab are left out. */
void console_print_text(FILE *out, const char *text, size_t length);

/* Prints one line and releases `value`. NULL stands for a value that could not be allocated. */
bool console_print_json(json_t *value, hearth_error *err);

typedef struct short_text {
    char text[32];
} short_text;

/* "4.58 GiB" */
short_text describe_bytes(double count);

/* "8.03 B" */
short_text describe_parameters(uint64_t count);

/* "q8_0": a cache type as its flag spells it. */
short_text describe_cache_type(const char *name);
