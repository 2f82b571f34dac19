/* Which model to load or unload next. Every function here is called with the catalog's lock held. */
#include "server/catalog_entry.h"

#include "base/common.h"
#include "base/log.h"
#include "server/describe.h"

/* Ends the wait of everyone who wants this model. Without a failure, they hold it from now on. */
static void answer_waiters(catalog *c, entry *e, const error *failure)
{
    for (waiter **link = &c->waiters; *link;) {
        waiter *w = *link;
        if (w->wanted != e) {
            link = &w->next;
            continue;
        }
        *link = w->next;
        w->state = failure ? WAITER_FAILED : WAITER_HOLDS;
        if (failure)
            *w->failure = *failure;
        else
            e->holders++;
        monitor_wake_all(c->lock);
    }
}

void keeper_unload(catalog *c, entry *e, entry_state after)
{
    hearth_model *model = e->service.model;
    e->service.model = NULL;
    e->service.info = NULL;
    e->state = ENTRY_UNLOADING;
    monitor_unlock(c->lock);
    hearth_close(model);
    if (!e->service.is_stopping)
        log_line(LOG_INFO, after == ENTRY_SLEEPING ? "%s sleeps" : "%s is unloaded", e->service.name);
    monitor_lock(c->lock);
    e->state = e->is_unwanted ? ENTRY_UNLOADED : after;
    e->is_unwanted = false;
    monitor_wake_all(c->lock);
}

/* Without the lock: no other thread looks at the model of an entry that is loading. */
static json_t *open_service(service *s, error *err)
{
    const server_models *models = &s->options.models;
    s->model = models->open(&s->path, models->context, err);
    if (!s->model)
        return NULL;
    s->info = hearth_describe(s->model);
    bool suits = reply_defaults_check(&s->options.reply, s->model, err);
    json_t *facts = suits ? describe_model(s) : NULL;
    if (facts) {
        log_line(LOG_INFO, "%s runs on %s, with a context of %d tokens", s->name, s->info->device, s->info->context);
        return facts;
    }
    if (suits)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    hearth_close(s->model);
    s->model = NULL;
    s->info = NULL;
    return NULL;
}

static bool load(catalog *c, entry *e, error *err)
{
    entry_state before = e->state;
    e->state = ENTRY_LOADING;
    monitor_unlock(c->lock);
    json_t *facts = open_service(&e->service, err);
    monitor_lock(c->lock);
    e->state = facts ? ENTRY_LOADED : before;
    e->has_failed = !facts;
    e->is_unwanted &= facts != NULL;
    e->used_us = clock_us();
    if (facts) {
        json_decref(e->facts);
        e->facts = facts;
    }
    monitor_wake_all(c->lock);
    return facts;
}

/* The loaded model that was used longest ago, an idle one before any other. */
static entry *least_needed(const catalog *c)
{
    entry *least = NULL;
    for (entry *e = c->entries; e; e = e->next)
        if (e->state == ENTRY_LOADED &&
            (!least || (!e->holders == !least->holders ? e->used_us < least->used_us : !e->holders)))
            least = e;
    return least;
}

static bool has_room(const catalog *c)
{
    int loaded = 0, most = c->front->options.models.most;
    for (const entry *e = c->entries; e; e = e->next)
        loaded += e->state == ENTRY_LOADED;
    return !most || loaded < most;
}

/* False if nothing can be done until a holder has left. */
static bool bring_in(catalog *c, entry *e)
{
    error err;
    if (has_room(c) && !e->lacks_memory) {
        if (load(c, e, &err)) {
            answer_waiters(c, e, NULL);
        } else if (err.status == HEARTH_NO_MEMORY && least_needed(c)) {
            e->lacks_memory = true;
        } else {
            error_prefix(&err, "cannot load %s", e->service.name);
            log_line(LOG_NOTICE, "%s", err.message);
            answer_waiters(c, e, &err);
        }
        return true;
    }
    entry *other = least_needed(c);
    if (other && other->holders) {
        c->leaving = other;
        return false;
    }
    e->lacks_memory = false;
    if (other)
        keeper_unload(c, other, ENTRY_UNLOADED);
    return true;
}

/* False if no waiter can be helped now. */
static bool serve_waiters(catalog *c)
{
    c->leaving = NULL;
    for (const waiter *w = c->waiters; w; w = w->next) {
        entry *e = w->wanted;
        if (entry_takes_holders(c, e)) {
            answer_waiters(c, e, NULL);
            return true;
        }
        if (e->state != ENTRY_LOADED && !c->leaving && bring_in(c, e))
            return true;
    }
    return false;
}

/* Unloads one idle model that is due. Otherwise `wait_us` is the time until one will be, or negative. */
static bool drop_idle(catalog *c, int64_t *wait_us)
{
    int64_t idle_us = 1000000LL * c->front->options.models.idle_seconds;
    *wait_us = -1;
    for (entry *e = c->entries; e; e = e->next) {
        if (e->state != ENTRY_LOADED || e->holders || (!e->is_unwanted && idle_us <= 0))
            continue;
        int64_t left_us = e->used_us + idle_us - clock_us();
        if (e->is_unwanted || left_us <= 0) {
            keeper_unload(c, e, e->is_unwanted ? ENTRY_UNLOADED : ENTRY_SLEEPING);
            return true;
        }
        *wait_us = *wait_us < 0 ? left_us : MIN(*wait_us, left_us);
    }
    return false;
}

void keeper_run(void *context)
{
    catalog *c = context;
    monitor_lock(c->lock);
    if (c->state == SERVER_LOADING && !c->is_stopping)
        c->state = load(c, c->entries, &c->first_failure) ? SERVER_READY : SERVER_FAILED;
    while (!c->is_stopping) {
        int64_t wait_us;
        if (!drop_idle(c, &wait_us) && !serve_waiters(c))
            monitor_wait(c->lock, wait_us);
    }
    monitor_unlock(c->lock);
}
