#include "cli/manual.h"

#include "cli/flags.h"
#include "cli/words.h"

#include <stdio.h>
#include <string.h>

static const char OPENING[] =
    ".TH HEARTH 1 \"\" \"Hearth " HEARTH_VERSION "\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "hearth \\- run large language models on your own machine\n"
    ".SH SYNOPSIS\n"
    ".B hearth\n.I COMMAND\n.RI [ FLAGS ]\n"
    ".SH DESCRIPTION\n"
    "Hearth opens GGUF files and Hugging Face checkpoints. It picks the device, what goes on it, the context and the\n"
    "drafts by itself. Results go to standard output, and the log to standard error.\n";

static const char ABOUT_FLAGS[] =
    ".SH FLAGS\n"
    "Flags have llama.cpp's names, and a flag beats its variable. Defaults are in parentheses. Each entry ends with "
    "the\n"
    "commands that take the flag, and its variable. The rarer flags are only listed here, and described in\n"
    ".IR commands.md .\n";

static const char CLOSING[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B XDG_CACHE_HOME\nThe folder of caches, in place of\n.IR \\(ti/.cache .\n"
    ".TP\n.BR HF_TOKEN \", \" HF_HOME \", \" HF_HUB_CACHE \", \" HF_HUB_OFFLINE \", \" HF_ENDPOINT\n"
    "For downloads, as in Hugging Face's own tools.\n"
    ".TP\n.B NO_COLOR\nLeaves a model's reasoning undimmed.\n"
    ".SH FILES\n"
    ".TP\n.I \\(ti/.cache/hearth\n"
    "Conversations, unencrypted, and what has been learnt about models and devices. It may be deleted at any time.\n"
    ".TP\n.I \\(ti/.cache/huggingface/hub\nDownloaded models.\n"
    ".TP\n.I /etc/default/hearth\nThe variables of\n.BR hearth.service .\n"
    ".SH EXIT STATUS\n"
    "0 on success, 2 for a command line that cannot be parsed, and 1 for any other failure.\n"
    ".SH SEE ALSO\n"
    "The whole manual is in\n.IR share/doc/hearth ,\nbeside the folder\n.I share/man\nof this page.\n";

static void print_escaped(const char *font, const char *text, size_t length)
{
    printf("\\f%s", font);
    for (const char *c = text; c < text + length; c++) {
        if (*c == '-' || *c == '\\')
            fputs(*c == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*c);
    }
    fputs("\\fR", stdout);
}

static void print_text(const char *font, const char *text, const char *after)
{
    print_escaped(font, text, strlen(text));
    fputs(after, stdout);
}

static void print_flag(const flag *f, const command *commands, size_t command_count)
{
    puts(".TP");
    word name;
    for (const char *rest = f->names; words_next(&rest, " ", &name);) {
        fputs(name.text == f->names ? "" : ", ", stdout);
        print_escaped("B", name.text, name.length);
    }
    if (f->value_name) {
        putchar(' ');
        print_text("I", f->value_name, "");
    }
    putchar('\n');
    if (f->help)
        print_text("R", f->help, "\n.br\n");
    const char *before = "[";
    for (const command *c = commands; c < commands + command_count; c++) {
        if (f->commands & c->bit) {
            printf("%s%s", before, c->name);
            before = ", ";
        }
    }
    puts("]");
    if (f->variable)
        print_text("B", f->variable, "\n");
}

void manual_print(const command *commands, size_t command_count)
{
    printf("%s.SH COMMANDS\n", OPENING);
    for (const command *c = commands; c < commands + command_count; c++) {
        printf(".TP\n\\fBhearth %s\\fR ", c->name);
        print_text("R", c->usage, "\n");
        print_text("R", c->summary, ".\n");
    }
    fputs(ABOUT_FLAGS, stdout);
    for (const flag_group *const *group = flag_groups; *group; group++) {
        printf(".SS %s\n", (*group)->title);
        for (size_t i = 0; i < (*group)->count; i++)
            print_flag(&(*group)->flags[i], commands, command_count);
    }
    fputs(CLOSING, stdout);
}
