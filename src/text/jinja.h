/* The Jinja that chat templates use, rendered as Hugging Face's transformers sets it up. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

typedef struct jinja jinja;

/* Copies what it needs of `text`. An error gives the line and the construct. */
jinja *jinja_open(const char *text, size_t length, error *err);
void jinja_close(jinja *template);

/* Appends the text for an object of variables, which it does not change. Any thread may render.
 * Work and output are bounded in proportion to the size of the template and the variables.
 * Past a bound the status is HEARTH_UNSUPPORTED. The calling thread needs 2 MiB of stack.
 * If the template calls raise_exception, the status is HEARTH_INVALID and the message holds its words. */
bool jinja_render(const jinja *template, const json_t *variables, bytes *out, error *err);
