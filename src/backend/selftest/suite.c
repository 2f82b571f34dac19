#include "backend/reference/reference.h"
#include "backend/selftest/judge.h"
#include "base/random.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct suite {
    backend *tested, *reference;
    const selftest_options *options;
    selftest_totals totals;
    trial current;
};

static bool contains(const char *name, const char *text, size_t length)
{
    for (; *name; name++)
        if (strncmp(name, text, length) == 0)
            return true;
    return false;
}

static bool is_selected(const char *name, const char *filter)
{
    if (!filter || !*filter)
        return true;
    while (*filter) {
        size_t length = strcspn(filter, ",");
        if (length && contains(name, filter, length))
            return true;
        filter += length + (filter[length] == ',');
    }
    return false;
}

trial *trial_begin(suite *s, const char *name_format, ...)
{
    char name[sizeof s->current.name];
    va_list args;
    va_start(args, name_format);
    vsnprintf(name, sizeof name, name_format, args);
    va_end(args);
    if (!is_selected(name, s->options->filter))
        return NULL;

    trial *t = &s->current;
    *t = (trial){.tested = s->tested, .reference = s->reference, .owner = s, .vocabulary = 1};
    memcpy(t->name, name, sizeof name);
    t->seed = s->options->seed;
    for (const char *c = name; *c; c++)
        t->seed = random_bits(&t->seed) + (unsigned char)*c;
    t->input_seed = random_bits(&t->seed);
    t->builder = plan_begin(&t->memory, &t->err);
    return t;
}

bool trial_can_tier(const suite *s)
{
    return strcmp(s->tested->device.name, s->reference->device.name) != 0;
}

void trial_end(trial *t, value out)
{
    suite *s = t->owner;
    bool drafts = false;
    for (int i = 0; i < t->turn_count; i++)
        drafts |= t->turns[i].drafts;
    if (drafts)
        plan_end_drafts(t->builder, out);
    else
        plan_output(t->builder, out);
    const plan *p = plan_finish(t->builder);
    if (p && t->end_step)
        p = plan_part(p, t->first_step, t->end_step, &t->memory, &t->err);

    selftest_result result = {.name = t->name};
    result.passed = p && judge_trial(t, p, &result);
    result.detail = result.passed ? "" : t->err.message;
    s->totals.passed += result.passed;
    s->totals.failed += !result.passed;
    if (s->options->report)
        s->options->report(s->options->context, &result);
    arena_free(&t->memory);
}

bool selftest_run(backend *b, const selftest_options *options, selftest_totals *totals, error *err)
{
    *totals = (selftest_totals){0};
    suite s = {.tested = b, .options = options, .reference = reference_backend_kind.open(&(backend_options){0}, err)};
    if (!s.reference)
        return false;
    cases_dense(&s);
    cases_mixture(&s);
    cases_attention(&s);
    cases_recurrent(&s);
    cases_layers(&s);
    s.reference->close(s.reference);
    *totals = s.totals;
    return totals->passed + totals->failed > 0 ||
           FAIL(err, HEARTH_INVALID, "no case has \"%.100s\" in its name", options->filter);
}
