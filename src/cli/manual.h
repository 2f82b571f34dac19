/* `hearth --manual` writes hearth(1), in roff, from the tables of commands and flags. The build installs it. */
#pragma once

#include "cli/commands.h"

void manual_print(const command *commands, size_t command_count);
