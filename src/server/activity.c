#include "server/activity.h"

#include "base/common.h"
#include "base/thread.h"

#include <stdlib.h>

/* What a request has done so far. */
typedef struct work {
    int prompt_tokens, cached_tokens, read_tokens, generated_tokens, drafted_tokens, accepted_tokens;
    int64_t prompt_us, generate_us;
} work;

struct task {
    activity *activity;
    task *older;
    int64_t id;
    json_t *settings;
    int slot; /* -1 while it waits */
    bool has_ended;
    work done;
};

struct activity {
    monitor *lock; /* guards the tasks too */
    task *newest;
    int64_t next_id;
    activity_totals closed; /* of the tasks that are gone */
};

activity *activity_open(error *err)
{
    activity *a = calloc(1, sizeof *a);
    if (!a) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    a->lock = monitor_open(err);
    if (a->lock)
        return a;
    free(a);
    return NULL;
}

void activity_close(activity *a)
{
    if (a)
        monitor_close(a->lock);
    free(a);
}

/* One client's stop texts and grammar are not for another to read. */
static void drop_texts(json_t *settings)
{
    const char *name;
    json_t *value;
    void *next;
    const json_t *samplers = json_object_get(settings, "samplers");
    json_object_foreach_safe(settings, next, name, value)
    {
        if (!json_is_number(value) && !json_is_boolean(value) && value != samplers)
            json_object_del(settings, name);
    }
}

task *task_open(activity *a, json_t *settings)
{
    task *t = settings ? malloc(sizeof *t) : NULL;
    if (!t) {
        json_decref(settings);
        return NULL;
    }
    drop_texts(settings);
    monitor_lock(a->lock);
    *t = (task){.activity = a, .older = a->newest, .id = a->next_id++, .settings = settings, .slot = -1};
    a->newest = t;
    monitor_unlock(a->lock);
    return t;
}

void task_note(task *t, const hearth_event *event)
{
    int reached = event->generated_tokens ? event->prompt_tokens : event->read_tokens;
    monitor_lock(t->activity->lock);
    t->slot = event->sequence;
    t->has_ended = event->finish != HEARTH_RUNNING;
    t->done = (work){.prompt_tokens = event->prompt_tokens,
                     .cached_tokens = event->cached_tokens,
                     .read_tokens = MAX(0, reached - event->cached_tokens),
                     .generated_tokens = event->generated_tokens,
                     .drafted_tokens = event->drafted_tokens,
                     .accepted_tokens = event->accepted_tokens,
                     .prompt_us = event->prompt_us,
                     .generate_us = event->generate_us};
    monitor_unlock(t->activity->lock);
}

static void add_work(activity_totals *sum, const work *w)
{
    sum->read_tokens += (uint64_t)w->read_tokens;
    sum->cached_tokens += (uint64_t)w->cached_tokens;
    sum->generated_tokens += (uint64_t)w->generated_tokens;
    sum->decoded_tokens += (uint64_t)MAX(0, w->generated_tokens - 1);
    sum->drafted_tokens += (uint64_t)w->drafted_tokens;
    sum->accepted_tokens += (uint64_t)w->accepted_tokens;
    sum->prompt_us += (uint64_t)w->prompt_us;
    sum->generate_us += (uint64_t)w->generate_us;
    sum->most_tokens = MAX(sum->most_tokens, w->cached_tokens + w->read_tokens + w->generated_tokens);
}

void task_close(task *t)
{
    if (!t)
        return;
    activity *a = t->activity;
    monitor_lock(a->lock);
    task **link = &a->newest;
    while (*link != t)
        link = &(*link)->older;
    *link = t->older;
    add_work(&a->closed, &t->done);
    monitor_unlock(a->lock);
    json_decref(t->settings);
    free(t);
}

activity_totals activity_sum(activity *a)
{
    monitor_lock(a->lock);
    activity_totals sum = a->closed;
    for (const task *t = a->newest; t; t = t->older) {
        add_work(&sum, &t->done);
        sum.running += !t->has_ended && t->slot >= 0;
        sum.waiting += !t->has_ended && t->slot < 0;
    }
    monitor_unlock(a->lock);
    return sum;
}

static json_t *describe_task(const task *t)
{
    const work *w = &t->done;
    json_int_t limit = json_integer_value(json_object_get(t->settings, "n_predict"));
    /* clang-format off */
    return json_pack("{sI si si si so s[{sb sI si}]}",
                     "id_task", (json_int_t)t->id,
                     "n_prompt_tokens", w->prompt_tokens,
                     "n_prompt_tokens_processed", w->read_tokens,
                     "n_prompt_tokens_cache", w->cached_tokens,
                     "params", json_deep_copy(t->settings),
                     "next_token", "has_next_token", true,
                     "n_remain", limit > 0 ? limit - w->generated_tokens : -1,
                     "n_decoded", w->generated_tokens);
    /* clang-format on */
}

/* A client that reads slowly may not have heard that it lost its slot, so the newest task counts. */
static json_t *describe_slot(const activity *a, int id, int context, bool drafts)
{
    const task *t = a->newest;
    while (t && (t->has_ended || t->slot != id))
        t = t->older;
    json_t *slot =
        json_pack("{si si sb sb}", "id", id, "n_ctx", context, "speculative", drafts, "is_processing", t != NULL);
    if (!t || !json_object_update_new(slot, describe_task(t)))
        return slot;
    json_decref(slot);
    return NULL;
}

json_t *activity_describe_slots(activity *a, int slots, int context, bool drafts)
{
    json_t *all = json_array();
    bool ok = true;
    monitor_lock(a->lock);
    for (int id = 0; ok && id < slots; id++)
        ok = !json_array_append_new(all, describe_slot(a, id, context, drafts));
    monitor_unlock(a->lock);
    if (ok)
        return all;
    json_decref(all);
    return NULL;
}
