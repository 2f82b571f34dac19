#include "base/common.h"
#include "base/process.h"
#include "cli/completion.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/manual.h"
#include "cli/words.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

static const command commands[] = {
    {"serve", COMMAND_SERVE, run_serve, 0, "-m MODEL [FLAGS]", "Answer llama-server's and OpenAI's HTTP API"},
    {"chat", COMMAND_CHAT, run_chat, 0, "-m MODEL [-p TEXT] [FLAGS]", "Chat in the terminal"},
    {"info", COMMAND_INFO, run_info, 0, "-m MODEL [FLAGS]",
     "Say what a model is, whether it fits, and how fast it can be"},
    {"convert", COMMAND_CONVERT, run_convert, 3, "IN OUT.gguf TYPE",
     "Write a checkpoint or GGUF file as F16, Q8_0, Q4_K_M or another type"},
    {"bench", COMMAND_BENCH, run_bench, 0, "-m MODEL [FLAGS]", "Measure prompt and decode speed"},
    {"perplexity", COMMAND_PERPLEXITY, run_perplexity, 0, "-m MODEL -f TEXT_FILE [FLAGS]",
     "Measure perplexity, or KL divergence from saved logits"},
    {"tokenize", COMMAND_TOKENIZE, run_tokenize, 0, "-m MODEL -p TEXT [FLAGS]", "Print the tokens of a text"},
    {"devices", COMMAND_DEVICES, run_devices, 0, "[FLAGS]", "List the devices that Hearth can use"},
    {"selftest", COMMAND_SELFTEST, run_selftest, 0, "[FLAGS]", "Check a device's kernels against the reference"},
};

static void print_overview(FILE *out)
{
    fputs("Usage: hearth COMMAND [FLAGS]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`hearth COMMAND --help` lists a command's flags, which have llama.cpp's names.\n", out);
}

static void print_version(void)
{
    printf("hearth %s\n", hearth_version());
}

static const command *find_command(const char *name, error *err)
{
    suggestion s = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (!strcmp(name, commands[i].name))
            return &commands[i];
        suggestion_offer(&s, (word){commands[i].name, strlen(commands[i].name)});
    }
    if (s.best.text)
        error_set(err, HEARTH_INVALID, "unknown command '%s'; did you mean %s?", name, s.best.text);
    else if (name[0] == '-')
        error_set(err, HEARTH_INVALID, "a command comes first, as in `hearth serve %s ...`", name);
    else
        error_set(err, HEARTH_INVALID, "unknown command '%s'; see `hearth --help`", name);
    return NULL;
}

static int run_command(const char *name, int count, char **words, settings *s, error *err)
{
    const command *c = find_command(name, err);
    console_hold_log();
    bool is_parsed = c && flags_parse(c, count, words, s, err);
    bool is_ready = is_parsed && (!s->log_file || console_copy_log(s->log_file, err));
    console_start(s->quiet ? CONSOLE_QUIET : s->verbose ? CONSOLE_VERBOSE : CONSOLE_NORMAL);
    if (!is_ready)
        return is_parsed ? EXIT_FAILED : EXIT_USAGE;
    if (s->help)
        flags_print_help(c);
    else if (s->version)
        print_version();
    else if (!(s->list_devices ? run_devices(s, err) : run_with_ranks(c, s, err)))
        return EXIT_FAILED;
    return EXIT_DONE;
}

static int run(int argc, char **argv, settings *s, error *err)
{
    if (argc == 3 && !strcmp(argv[1], "help"))
        return run_command(argv[2], 1, (char *[]){"--help"}, s, err);
    if (words_find("help -h --help", argv[1]) >= 0)
        print_overview(stdout);
    else if (!strcmp(argv[1], "--version"))
        print_version();
    else if (!strcmp(argv[1], "--manual"))
        manual_print(commands, COUNT_OF(commands));
    else if (!strcmp(argv[1], "--complete"))
        completion_print(commands, COUNT_OF(commands), argv + 2, argc - 2);
    else
        return run_command(argv[1], argc - 2, argv + 2, s, err);
    return EXIT_DONE;
}

int main(int argc, char **argv)
{
    if (!process_start(&argc, &argv)) {
        fputs("hearth: error: out of memory\n", stderr);
        return EXIT_FAILED;
    }
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    settings s;
    error err = {0};
    flags_set_defaults(&s);
    int status = run(argc, argv, &s, &err);
    if ((fflush(stdout) || ferror(stdout)) && status == EXIT_DONE) {
        error_set(&err, HEARTH_IO, "cannot write the output: %s", strerror(errno));
        status = EXIT_FAILED;
    }
    if (status != EXIT_DONE)
        console_print_error(&err);
    if (s.leaves_work)
        _Exit(status);
    arena_free(&s.memory);
    console_end_progress();
    return status;
}
