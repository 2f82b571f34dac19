#include "cli/completion.h"

#include "cli/flags.h"
#include "cli/words.h"

#include <stdio.h>
#include <string.h>

static void offer(const char *list, const char *typed)
{
    size_t typed_length = strlen(typed);
    word w;
    while (words_next(&list, " |", &w))
        if (w.length >= typed_length && !strncmp(w.text, typed, typed_length))
            printf("%.*s\n", (int)w.length, w.text);
}

static void offer_for_command(const command *c, char **words, int count)
{
    const char *typed = words[count - 1];
    const flag *f = NULL; /* whose value is next */
    for (int i = 0; i < count - 1; i++) {
        f = f ? NULL : flags_find(words[i], c->bit);
        if (f && !f->value_name)
            f = NULL;
    }
    if (f) {
        if (strchr(f->value_name, '|'))
            offer(f->value_name, typed);
    } else if (typed[0] == '-' || !c->operand_count) {
        for (flag_walk walk = {0}; (f = flags_next(&walk, c->bit));)
            offer(f->names, typed);
    }
}

void completion_print(const command *commands, size_t command_count, char **words, int count)
{
    if (count == 1)
        offer("help --help --version", words[0]);
    for (const command *c = commands; count && c < commands + command_count; c++) {
        if (count == 1 || (count == 2 && !strcmp(words[0], "help")))
            offer(c->name, words[count - 1]);
        else if (!strcmp(words[0], c->name))
            offer_for_command(c, words + 1, count - 1);
    }
}
