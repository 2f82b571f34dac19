/* `hearth --complete WORD...`, which the shells' scripts in packaging/ call. */
#pragma once

#include "cli/commands.h"

/* `words` follow the program's name, and the last is the one being typed. Prints a line for each way to finish it.
 * Where there is none, the shell offers files. */
void completion_print(const command *commands, size_t command_count, char **words, int count);
