/* Text from the person: files as editors save them, and the prompt flags. On failure, `out` is still the caller's to
 * free. On success its data is never NULL. */
#pragma once

#include "base/bytes.h"
#include "cli/settings.h"

enum {
    TEXT_PLAIN_NEWLINES = 1, /* CRLF and CR become LF */
    TEXT_TRIM_NEWLINE = 2,   /* the newline that ends the last line is dropped */
    TEXT_ESCAPES = 4,        /* \n, \t, \xNN and the like, in text from a flag */
};

/* A byte-order mark is dropped, and UTF-16 that has one becomes UTF-8. A NULL path is standard input. */
bool input_read_file(const char *path, unsigned options, bytes *out, error *err);

bool input_read_flag(const char *text, unsigned options, bytes *out, error *err);

/* The text of -p, -f, -bf or --stdin, of which exactly one must be given. -bf keeps every byte. */
bool input_has_prompt(const settings *s);
bool input_read_prompt(const settings *s, unsigned options, bytes *out, error *err);

/* The ids in the file of --tokens, at least one, in the settings' memory; or NULL. They are whole numbers between
 * spaces, commas or brackets, so that the output of `hearth tokenize --ids` will do. */
int32_t *input_read_tokens(settings *s, size_t *count, error *err);
