/* The commands, one file each. They print their results on standard output and leave a failure to main. */
#pragma once

#include "cli/settings.h"

typedef enum {
    COMMAND_SERVE = 1 << 0,
    COMMAND_CHAT = 1 << 1,
    COMMAND_BENCH = 1 << 2,
    COMMAND_PERPLEXITY = 1 << 3,
    COMMAND_TOKENIZE = 1 << 4,
    COMMAND_CONVERT = 1 << 5,
    COMMAND_INFO = 1 << 6,
    COMMAND_DEVICES = 1 << 7,
    COMMAND_SELFTEST = 1 << 8,
    COMMANDS_THAT_RUN = COMMAND_SERVE | COMMAND_CHAT | COMMAND_BENCH | COMMAND_PERPLEXITY | COMMAND_INFO,
} command_bit;

typedef struct command {
    const char *name;
    command_bit bit;
    bool (*run)(settings *s, error *err);
    int operand_count; /* words that are not flags; a command takes all of them or is refused */
    const char *usage, *summary;
} command;

/* Under mpirun, rank 0 runs the command and the others follow it. */
bool run_with_ranks(const command *c, settings *s, error *err);

bool run_serve(settings *s, error *err);
bool run_chat(settings *s, error *err);
bool run_bench(settings *s, error *err);
bool run_perplexity(settings *s, error *err);
bool run_tokenize(settings *s, error *err);
bool run_convert(settings *s, error *err);
bool run_info(settings *s, error *err);
bool run_devices(settings *s, error *err);
bool run_selftest(settings *s, error *err);
