#include "cli/flags.h"

#include "base/environment.h"
#include "base/log.h"
#include "cli/foreign_flags.h"
#include "cli/words.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct parser {
    const command *command;
    settings *settings;
    char **words;
    int count, next;
    bool given[sizeof(settings)]; /* by the offset of the field */
    char name[64];                /* the flag at hand */
    const char *attached;         /* its value, if it came as --name=value */
} parser;

const flag *flags_next(flag_walk *walk, unsigned commands)
{
    for (; flag_groups[walk->group]; walk->group++, walk->index = 0) {
        const flag_group *group = flag_groups[walk->group];
        while (walk->index < group->count)
            if (group->flags[walk->index++].commands & commands)
                return &group->flags[walk->index - 1];
    }
    return NULL;
}

const flag *flags_find(const char *name, unsigned commands)
{
    flag_walk walk = {0};
    for (const flag *f; (f = flags_next(&walk, commands));)
        if (words_find(f->names, name) >= 0)
            return f;
    return NULL;
}

static bool apply(const flag *f, const char *name, const char *value, settings *s, error *err)
{
    if (f->set(f, value, s, err))
        return true;
    error_prefix(err, "%s", name);
    return false;
}

static bool take_value(parser *p, const char **value, error *err)
{
    if (!p->attached && p->next == p->count)
        return FAIL(err, HEARTH_INVALID, "%s needs a value", p->name);
    *value = p->attached ? p->attached : p->words[p->next++];
    return true;
}

static bool parse_own(parser *p, const flag *f, error *err)
{
    const char *value = p->attached ? p->attached : "1";
    if (f->value_name && !take_value(p, &value, err))
        return false;
    bool adds = f->set == add_text || f->set == add_texts || f->set == add_numbers || f->set == add_pair ||
                f->set == add_adapters;
    if (f->value_name && !adds && p->given[f->offset])
        log_line(LOG_NOTICE, "%s is given more than once; the last value counts", p->name);
    p->given[f->offset] = true;
    return apply(f, p->name, value, p->settings, err);
}

static bool parse_foreign(parser *p, foreign_flag f, error *err)
{
    bool truth;
    const char *value = p->attached, *following = p->next < p->count ? p->words[p->next] : "";
    bool has_value = f.takes_value || parse_truth(following, &truth) || !strcmp(following, "auto");
    return (!has_value || take_value(p, &value, err)) && foreign_flag_judge(f, p->name, value, err);
}

static bool skip_misplaced(parser *p, const flag *f, error *err)
{
    const char *value;
    if (f->value_name && !take_value(p, &value, err))
        return false;
    log_line(LOG_NOTICE, "%s has no effect: it does not apply to `hearth %s`", p->name, p->command->name);
    return true;
}

static bool refuse_unknown(const parser *p, error *err)
{
    suggestion s = {.typed = p->name};
    flag_walk walk = {0};
    word name;
    for (const flag *f; (f = flags_next(&walk, p->command->bit));)
        for (const char *rest = f->names; words_next(&rest, " ", &name);)
            suggestion_offer(&s, name);
    foreign_flags_suggest(&s);
    if (s.best.text)
        return FAIL(err, HEARTH_INVALID, "unknown flag %s; did you mean %.*s?", p->name, (int)s.best.length,
                    s.best.text);
    return FAIL(err, HEARTH_INVALID, "unknown flag %s; see `hearth %s --help`", p->name, p->command->name);
}

static bool parse_flag(parser *p, const char *text, error *err)
{
    size_t length = strcspn(text, "=");
    p->attached = text[length] ? text + length + 1 : NULL;
    snprintf(p->name, sizeof p->name, "%.*s", (int)length, text);
    for (char *c = p->name; (c = strchr(c, '_'));) /* llama.cpp reads --top_k too */
        *c = '-';

    const flag *f = flags_find(p->name, p->command->bit);
    if (f)
        return parse_own(p, f, err);
    foreign_flag foreign;
    if (foreign_flag_find(p->name, &foreign))
        return parse_foreign(p, foreign, err);
    f = flags_find(p->name, ~0u);
    return f ? skip_misplaced(p, f, err) : refuse_unknown(p, err);
}

static bool parse_operand(parser *p, const char *text, error *err)
{
    settings *s = p->settings;
    if (s->operand_count == p->command->operand_count)
        return FAIL(err, HEARTH_INVALID, "unexpected '%s'; usage: hearth %s %s", text, p->command->name,
                    p->command->usage);
    s->operands[s->operand_count++] = text;
    return true;
}

static bool names_model(const flag *f)
{
    return f->offset == offsetof(settings, model.path) || f->offset == offsetof(settings, fetch.name) ||
           f->offset == offsetof(settings, fetch.file);
}

/* As in llama.cpp, LLAMA_ARG_NO_NAME turns off the switch of LLAMA_ARG_NAME, whatever that says. */
static bool is_negated(const flag *f)
{
    static const char start[] = "LLAMA_ARG_";
    if (f->value_name || strncmp(f->variable, start, strlen(start)) != 0)
        return false;
    char name[64];
    snprintf(name, sizeof name, "%sNO_%s", start, f->variable + strlen(start));
    const char *value = environment_get(name);
    bool truth;
    return value && *value && (!parse_truth(value, &truth) || truth);
}

static bool parse_variables(parser *p, error *err)
{
    bool model_is_given = p->settings->model.path || p->settings->fetch.name;
    flag_walk walk = {0};
    for (const flag *f; (f = flags_next(&walk, p->command->bit));) {
        const char *value = !f->variable ? NULL : is_negated(f) ? "0" : environment_get(f->variable);
        if (!value || !*value || p->given[f->offset] || (model_is_given && names_model(f)))
            continue;
        if (!apply(f, f->variable, value, p->settings, err))
            return false;
    }
    return !(p->command->bit & COMMANDS_THAT_RUN) || foreign_flags_judge_variables(err);
}

bool flags_parse(const command *c, int count, char **words, settings *s, error *err)
{
    parser p = {.command = c, .settings = s, .words = words, .count = count};
    bool flags_ended = false;
    while (p.next < count) {
        const char *text = words[p.next++];
        bool is_flag = !flags_ended && text[0] == '-' && text[1];
        if (is_flag && !strcmp(text, "--"))
            flags_ended = true;
        else if (!(is_flag ? parse_flag(&p, text, err) : parse_operand(&p, text, err)))
            return false;
        if (s->help || s->version || s->list_devices)
            return true;
    }
    if (s->operand_count < c->operand_count)
        return FAIL(err, HEARTH_INVALID, "usage: hearth %s %s", c->name, c->usage);
    return parse_variables(&p, err);
}

static void print_flag(const flag *f)
{
    enum { HELP_COLUMN = 32 };
    const char *rest = f->names;
    word name;
    words_next(&rest, " ", &name);
    int width = printf("  %.*s", (int)name.length, name.text);
    if (name.text[1] != '-' && words_next(&rest, " ", &name))
        width += printf(", %.*s", (int)name.length, name.text);
    if (f->value_name)
        width += printf(" %s", f->value_name);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", f->help);
}

void flags_print_help(const command *c)
{
    printf("Usage: hearth %s %s\n%s.\n", c->name, c->usage, c->summary);
    flag_walk walk = {0};
    const char *title = NULL;
    for (const flag *f; (f = flags_next(&walk, c->bit));) {
        if (!f->help)
            continue;
        if (title != flag_groups[walk.group]->title) {
            title = flag_groups[walk.group]->title;
            printf("\n%s:\n", title);
        }
        print_flag(f);
    }
    puts("\nDefaults are in parentheses. docs/commands.md has every flag and variable.");
}
