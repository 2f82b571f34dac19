/* The command line. Flags and LLAMA_ARG_* variables have llama.cpp's names, and a flag beats its variable.
 *
 * A flag is looked up in this order: Hearth's own for this command (flag_table.c); llama.cpp's that Hearth does not
 * have (foreign_flags.c); Hearth's own for another command, which gets a notice. Anything else is an error. */
#pragma once

#include "cli/commands.h"

typedef struct flag flag;

/* `value` outlives the settings; a switch gets "1", or its variable's value. The caller adds the flag's name to `err`.
 */
typedef bool flag_setter(const flag *f, const char *value, settings *s, error *err);

struct flag {
    const char *names;      /* between spaces; the help shows the first two */
    const char *value_name; /* NULL for a switch. For set_choice, the choices between '|' */
    unsigned commands;      /* command_bit values */
    const char *variable;
    const char *help; /* NULL leaves the flag to the manual */
    flag_setter *set;
    size_t offset; /* of the field in `settings` */
    double least, most;
};

typedef struct flag_group {
    const char *title;
    const flag *flags;
    size_t count;
} flag_group;

extern const flag_group *const flag_groups[]; /* ends with NULL */

typedef struct flag_walk {
    size_t group, index;
} flag_walk;

/* Every flag of the given commands in turn, from a zeroed walk; then NULL. */
const flag *flags_next(flag_walk *walk, unsigned commands);
const flag *flags_find(const char *name, unsigned commands);

void flags_set_defaults(settings *s);
bool flags_parse(const command *c, int count, char **words, settings *s, error *err);
void flags_print_help(const command *c);

/* The setters (flag_values.c), by the field that they fill. */
flag_setter set_switch, set_switch_off;         /* bool */
flag_setter set_int, set_gpu_layers, set_limit; /* int */
flag_setter set_budget;                         /* int */
flag_setter set_seed;                           /* uint32_t */
flag_setter set_float, set_reciprocal;          /* float */
flag_setter set_text, set_choice, set_device;   /* const char * */
flag_setter set_format;                         /* output_format */
flag_setter add_text, add_texts;                /* text_list; the second splits at commas */
flag_setter add_adapters;          /* text_list of PATH:SCALE; the scale is 1 unless the flag has a range for it */
flag_setter add_numbers, add_pair; /* number_list */

/* Reads 1, on, true, enabled and their opposites. False for any other word. */
bool parse_truth(const char *word, bool *truth);
