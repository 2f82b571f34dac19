#include "server/catalog_entry.h"

#include "base/socket.h"
#include "server/model_folder.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_WAITERS = 256,
    WATCH_US = 50000, /* between looks at a waiting client's socket */
};

static entry *entry_of(const service *s)
{
    return (entry *)s;
}

static entry *add_entry(catalog *c, entry **link, const char *name, const char *path, error *err)
{
    const server_options *options = &c->front->options;
    entry *e = arena_alloc(&c->memory, 1, sizeof *e);
    float *scales = arena_alloc(&c->memory, (size_t)options->adapter_count + 1, sizeof *scales);
    const char *own_name = arena_text(&c->memory, name, strlen(name));
    const char *own_path = arena_text(&c->memory, path, strlen(path));
    if (!e || !scales || !own_name || !own_path) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    activity *record = activity_open(err);
    if (!record)
        return NULL;
    for (int i = 0; i < options->adapter_count; i++)
        scales[i] = options->adapters[i].scale;
    *e = (entry){.next = *link, .is_listed = true, .scales = scales};
    e->service = (service){.options = *options,
                           .name = own_name,
                           .path = own_path,
                           .started = c->front->started,
                           .catalog = c,
                           .activity = record,
                           .api = c->front->api,
                           .is_stopping = c->is_stopping};
    return *link = e;
}

static bool list_model(catalog *c, const found_model *m, error *err)
{
    entry **link = &c->entries;
    for (; *link && strcmp((*link)->service.name, m->name) <= 0; link = &(*link)->next) {
        if (!strcmp((*link)->service.path, m->path)) {
            (*link)->is_listed = true;
            return true;
        }
    }
    return add_entry(c, link, m->name, m->path, err);
}

static void ask_to_unload(catalog *c, entry *e)
{
    if (e->state == ENTRY_SLEEPING)
        e->state = ENTRY_UNLOADED;
    e->is_unwanted = e->state != ENTRY_UNLOADED;
    monitor_wake_all(c->lock);
}

bool catalog_refresh(catalog *c, error *err)
{
    const char *folder = c->front->options.models.folder;
    arena memory = {0};
    found_model *first;
    bool ok = !folder || model_folder_list(folder, &memory, &first, err);
    if (ok && folder) {
        monitor_lock(c->lock);
        for (entry *e = c->entries; e; e = e->next)
            e->is_listed = false;
        for (const found_model *m = first; ok && m; m = m->next)
            ok = list_model(c, m, err);
        for (entry *e = c->entries; ok && e; e = e->next)
            if (!e->is_listed)
                ask_to_unload(c, e);
        monitor_unlock(c->lock);
    }
    arena_free(&memory);
    return ok;
}

catalog *catalog_open(const service *front, error *err)
{
    catalog *c = calloc(1, sizeof *c);
    if (!c) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    const server_models *models = &front->options.models;
    c->front = front;
    c->state = models->folder ? SERVER_READY : SERVER_LOADING;
    c->lock = monitor_open(err);
    if (c->lock && (models->folder ? catalog_refresh(c, err) : !!add_entry(c, &c->entries, models->name, "", err)))
        return c;
    catalog_close(c);
    return NULL;
}

bool catalog_start(catalog *c, error *err)
{
    c->keeper = thread_start(keeper_run, c, err);
    return c->keeper;
}

void catalog_stop(catalog *c)
{
    monitor_lock(c->lock);
    c->is_stopping = true;
    for (entry *e = c->entries; e; e = e->next)
        e->service.is_stopping = true;
    monitor_wake_all(c->lock);
    monitor_unlock(c->lock);
}

/* False if a model is still loading. */
static bool unload_all(catalog *c)
{
    bool is_loading = false;
    catalog_stop(c);
    monitor_lock(c->lock);
    for (entry *e = c->entries; e; e = e->next) {
        while (e->state == ENTRY_UNLOADING)
            monitor_wait(c->lock, -1);
        if (e->state == ENTRY_LOADED)
            keeper_unload(c, e, ENTRY_UNLOADED);
        is_loading |= e->state == ENTRY_LOADING;
    }
    monitor_unlock(c->lock);
    return !is_loading;
}

bool catalog_close(catalog *c)
{
    if (!c)
        return true;
    if (c->keeper && !unload_all(c))
        return false;
    thread_join(c->keeper);
    for (entry *e = c->entries; e; e = e->next) {
        activity_close(e->service.activity);
        json_decref(e->facts);
    }
    monitor_close(c->lock);
    arena_free(&c->memory);
    free(c);
    return true;
}

server_state catalog_state(catalog *c, error *err)
{
    monitor_lock(c->lock);
    server_state state = c->state;
    if (state == SERVER_FAILED && err)
        *err = c->first_failure;
    monitor_unlock(c->lock);
    return state;
}

const service *catalog_next(catalog *c, const service *previous)
{
    monitor_lock(c->lock);
    const entry *e = previous ? entry_of(previous)->next : c->entries;
    while (e && !e->is_listed)
        e = e->next;
    monitor_unlock(c->lock);
    return e ? &e->service : NULL;
}

const service *catalog_find(catalog *c, const char *name)
{
    const service *s = catalog_next(c, NULL);
    while (s && c->front->options.models.folder && strcmp(s->name, name) != 0)
        s = catalog_next(c, s);
    return s;
}

static bool wait_for_model(catalog *c, entry *e, exchange *x, error *err)
{
    int count = 0;
    waiter self = {.wanted = e, .failure = err}, **link = &c->waiters;
    for (; *link; link = &(*link)->next)
        count++;
    if (count == MOST_WAITERS)
        return FAIL(err, HEARTH_BUSY, "%d requests wait for models to load, which is the limit; try again", count);
    *link = &self;
    monitor_wake_all(c->lock);
    while (self.state == WAITER_QUEUED && !c->is_stopping && !socket_peer_left(x->socket))
        monitor_wait(c->lock, WATCH_US);
    for (link = &c->waiters; *link && *link != &self;)
        link = &(*link)->next;
    if (!*link)
        return self.state == WAITER_HOLDS;
    *link = self.next;
    monitor_wake_all(c->lock);
    if (!c->is_stopping)
        return FAIL(err, HEARTH_INVALID, "the client closed its side of the connection");
    x->status = 503;
    return FAIL(err, HEARTH_BUSY, "the server is stopping");
}

bool catalog_hold(const service *s, bool may_load, exchange *x, error *err)
{
    catalog *c = s->catalog;
    entry *e = entry_of(s);
    monitor_lock(c->lock);
    bool holds = entry_takes_holders(c, e);
    if (holds)
        e->holders++;
    else if (!may_load && (e->state == ENTRY_UNLOADED || e->is_unwanted))
        error_set(err, HEARTH_INVALID, "the model '%.200s' is not loaded; POST /models/load loads it", s->name);
    else
        holds = wait_for_model(c, e, x, err);
    monitor_unlock(c->lock);
    return holds;
}

bool catalog_peek(const service *s)
{
    entry *e = entry_of(s);
    monitor_lock(s->catalog->lock);
    bool holds = entry_takes_holders(s->catalog, e);
    e->holders += holds;
    monitor_unlock(s->catalog->lock);
    return holds;
}

static void release(const service *s, bool was_used)
{
    entry *e = entry_of(s);
    monitor_lock(s->catalog->lock);
    if (was_used)
        e->used_us = clock_us();
    if (--e->holders == 0)
        monitor_wake_all(s->catalog->lock);
    monitor_unlock(s->catalog->lock);
}

void catalog_release(const service *s)
{
    release(s, true);
}

void catalog_end_peek(const service *s)
{
    release(s, false);
}

void catalog_unload(const service *s)
{
    catalog *c = s->catalog;
    entry *e = entry_of(s);
    monitor_lock(c->lock);
    ask_to_unload(c, e);
    while (e->is_unwanted && !e->holders && !c->is_stopping)
        monitor_wait(c->lock, -1);
    monitor_unlock(c->lock);
}

json_t *catalog_describe(const service *s)
{
    static const char *const names[] = {[ENTRY_UNLOADED] = "unloaded",
                                        [ENTRY_SLEEPING] = "sleeping",
                                        [ENTRY_LOADING] = "loading",
                                        [ENTRY_LOADED] = "loaded",
                                        [ENTRY_UNLOADING] = "loaded"};
    const entry *e = entry_of(s);
    monitor_lock(s->catalog->lock);
    json_t *all = e->facts ? json_deep_copy(e->facts) : json_object();
    json_t *status = json_pack("{ss so*}", "value", names[e->state], "failed", e->has_failed ? json_true() : NULL);
    monitor_unlock(s->catalog->lock);
    if (!json_object_set_new(all, "status", status))
        return all;
    json_decref(all);
    return NULL;
}

void catalog_set_scales(const service *s, const float *scales)
{
    monitor_lock(s->catalog->lock);
    memcpy(entry_of(s)->scales, scales, (size_t)s->options.adapter_count * sizeof *scales);
    monitor_unlock(s->catalog->lock);
}

void catalog_get_scales(const service *s, float *scales)
{
    monitor_lock(s->catalog->lock);
    memcpy(scales, entry_of(s)->scales, (size_t)s->options.adapter_count * sizeof *scales);
    monitor_unlock(s->catalog->lock);
}
