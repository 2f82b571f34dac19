#include "backend/reference/reference.h"
#include "backend/selftest/judge.h"
#include "base/machine.h"
#include "base/random.h"
#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_TWINS = 32 };

/* What the threads share. */
typedef struct testing {
    backend *backend;
    const selftest_options *options;
    monitor *lock; /* of the rest */
    int claimed;   /* cases, in their order */
    selftest_totals totals;
    bool is_broken;
    error *why;
} testing;

/* One thread's walk through all cases. It runs those that it is the first to reach. */
struct suite {
    testing *all;
    backend *tested, *reference;
    const char *filter;
    const char *sought; /* NULL, or a text of the filter: then names are only searched for it, and no case runs */
    bool is_found;
    int reached;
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

static bool claim_case(suite *s)
{
    monitor_lock(s->all->lock);
    bool is_free = s->reached++ == s->all->claimed && !s->all->is_broken;
    s->all->claimed += is_free;
    monitor_unlock(s->all->lock);
    return is_free;
}

trial *trial_begin(suite *s, const char *name_format, ...)
{
    char name[sizeof s->current.name];
    va_list args;
    va_start(args, name_format);
    vsnprintf(name, sizeof name, name_format, args);
    va_end(args);
    if (s->sought)
        s->is_found |= contains(name, s->sought, strcspn(s->sought, ","));
    if (s->sought || !is_selected(name, s->filter) || !claim_case(s))
        return NULL;

    trial *t = &s->current;
    *t = (trial){.tested = s->tested, .reference = s->reference, .owner = s, .vocabulary = 1};
    memcpy(t->name, name, sizeof name);
    t->seed = s->all->options->seed;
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

bool trial_takes_any_size(const suite *s)
{
    return !s->tested->device.is_gpu;
}

bool trial_takes_any_head(const suite *s)
{
    return !s->tested->needs_whole_tiles;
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
    bool refused = p && !backend_accepts(t->tested, p, &t->err);
    result.passed = p && !refused && judge_trial(t, p, &result);
    result.detail = result.passed ? "" : t->err.message;
    testing *all = s->all;
    monitor_lock(all->lock);
    all->totals.passed += result.passed;
    all->totals.failed += !result.passed && !refused;
    all->totals.refused += refused;
    if (refused && all->options->report_refusal)
        all->options->report_refusal(all->options->context, t->name, t->err.message);
    if (!refused && all->options->report)
        all->options->report(all->options->context, &result);
    monitor_unlock(all->lock);
    arena_free(&t->memory);
}

static void reach_all_cases(suite *s)
{
    cases_layers(s); /* the longest first, so that the threads end together */
    cases_recurrent(s);
    cases_attention(s);
    cases_images(s);
    cases_sparse(s);
    cases_streams(s);
    cases_mixture(s);
    cases_trellis(s);
    cases_dense(s);
}

static bool check_filter(suite *s, error *err)
{
    for (s->sought = s->filter; s->sought && *s->sought; s->sought += *s->sought == ',') {
        int length = (int)strcspn(s->sought, ",");
        s->is_found = false;
        reach_all_cases(s);
        if (!s->is_found)
            return FAIL(err, HEARTH_INVALID, "no case has \"%.*s\" in its name", MIN(length, 100), s->sought);
        s->sought += length;
    }
    s->sought = NULL;
    return true;
}

static void walk(void *context)
{
    testing *all = context;
    const selftest_options *o = all->options;
    backend *b = all->backend;
    error err;
    suite s = {all, b->open_twin ? b->open_twin(b, o->variant, &err) : b};
    s.reference = s.tested ? reference_backend_kind.open(&(backend_options){0}, &err) : NULL;
    if (s.reference)
        s.filter = o->filter && *o->filter ? o->filter : s.tested->own_cases;
    if (s.reference && check_filter(&s, &err)) {
        reach_all_cases(&s);
    } else {
        monitor_lock(all->lock);
        all->is_broken = true;
        error_set(all->why, err.status, "%s", err.message);
        monitor_unlock(all->lock);
    }
    if (s.reference)
        s.reference->close(s.reference);
    if (s.tested && s.tested != b)
        s.tested->close(s.tested);
}

bool selftest_run(backend *b, const selftest_options *options, selftest_totals *totals, error *err)
{
    *totals = (selftest_totals){0};
    testing all = {b, options, monitor_open(err), .why = err};
    if (!all.lock)
        return false;
    int count = !b->open_twin ? 1 : options->threads ? options->threads : machine_survey("").cores;
    thread *helpers[MOST_TWINS] = {0};
    for (int i = 1; i < MIN(count, MOST_TWINS); i++)
        helpers[i] = thread_start(walk, &all, NULL); /* one that cannot start leaves more to the others */
    walk(&all);
    for (int i = 1; i < MOST_TWINS; i++)
        thread_join(helpers[i]);
    monitor_close(all.lock);
    *totals = all.totals;
    if (all.is_broken || totals->passed + totals->failed > 0)
        return !all.is_broken;
    if (totals->refused)
        return FAIL(err, HEARTH_UNSUPPORTED, "%s has kernels for none of these cases", b->device.name);
    return FAIL(err, HEARTH_INVALID, "no case has \"%.100s\" in its name", options->filter);
}
