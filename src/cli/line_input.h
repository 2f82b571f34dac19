/* Lines from standard input. On a terminal they have a prompt and, where libedit was found, editing and history. */
#pragma once

#include "base/bytes.h"

typedef struct line_input line_input;

line_input *line_input_open(bool is_interactive, error *err);
void line_input_close(line_input *in);

/* Appends a line without its ending. False at the end of the input, or if a signal cuts the wait short. */
bool line_input_read(line_input *in, const char *prompt, bytes *line);
