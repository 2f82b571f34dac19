#include "backend/shader/device_core.h"

#include "base/machine.h"

#include <string.h>

enum { MOST_COMPILERS = 16 };

typedef struct made_pipeline {
    pipeline_key key;
    void *handle; /* NULL until it is made */
} made_pipeline;

/* ---- The list of devices ---- */

static error why_none;

int adapter_count(void)
{
    static atomic_bool begun, ended;
    static int count;
    if (!atomic_exchange(&begun, true)) {
        count = adapters_survey(&why_none);
        ended = true;
    }
    while (!ended)
        thread_give_way();
    return count;
}

int device_list(device_info *devices, int capacity, error *why)
{
    int count = MIN(adapter_count(), capacity);
    for (int i = 0; i < count; i++)
        devices[i] = adapter_describe(adapter_at(i));
    if (!count)
        error_set(why, HEARTH_DEVICE, "%s", why_none.message);
    return count;
}

/* ---- Failures ---- */

static device_core *core_of(device *d)
{
    return (device_core *)d;
}

void device_fail(device *d, const error *why)
{
    device_core *c = core_of(d);
    monitor_lock(c->lock);
    if (!c->failed)
        c->failure = *why;
    c->failed = true;
    monitor_unlock(c->lock);
}

bool device_is_well(device *d, error *err)
{
    const device_core *c = core_of(d);
    return !c->failed || FAIL(err, c->failure.status, "%s", c->failure.message);
}

void device_share(device *d)
{
    core_of(d)->is_shared = true;
}

/* ---- The list of pipelines. These are called with its lock ---- */

static made_pipeline *entry_at(const device_core *c, size_t index)
{
    return (made_pipeline *)(void *)c->pipelines.data + index;
}

static size_t entry_count(const device_core *c)
{
    return c->pipelines.length / sizeof(made_pipeline);
}

/* Adds the entry if it is new, or else fails the device. */
static size_t index_of(device *d, const pipeline_key *key)
{
    device_core *c = core_of(d);
    size_t count = entry_count(c);
    for (size_t i = count; i-- > 0;)
        if (entry_at(c, i)->key.build == key->build && memcmp(&entry_at(c, i)->key, key, sizeof *key) == 0)
            return i;
    bytes_append(&c->pipelines, &(made_pipeline){*key}, sizeof(made_pipeline));
    if (c->pipelines.failed)
        device_fail(d, &(error){HEARTH_NO_MEMORY, "out of memory while listing pipelines"});
    return count;
}

/* Lets go of the lock meanwhile. False if none is expected. */
static bool make_next(device *d)
{
    device_core *c = core_of(d);
    if (c->failed || c->begun_count == entry_count(c))
        return false;
    size_t index = c->begun_count++;
    made_pipeline made = *entry_at(c, index);
    monitor_unlock(c->compiling);
    made.handle = pipeline_make(d, &made.key);
    monitor_lock(c->compiling);
    *entry_at(c, index) = made;
    monitor_wake_all(c->compiling);
    return true;
}

/* ---- Making them ---- */

void device_expect_pipeline(device *d, const pipeline_key *key)
{
    monitor_lock(core_of(d)->compiling);
    index_of(d, key);
    monitor_unlock(core_of(d)->compiling);
}

static void make_expected(void *context)
{
    device *d = context;
    monitor_lock(core_of(d)->compiling);
    while (make_next(d))
        continue;
    monitor_unlock(core_of(d)->compiling);
}

void *pipeline_for(device *d, const pipeline_key *key)
{
    device_core *c = core_of(d);
    thread *helpers[MOST_COMPILERS] = {0};
    monitor_lock(c->compiling);
    size_t index = index_of(d, key), count = entry_count(c) - c->begun_count;
    size_t cores = count > 1 && !c->is_shared ? (size_t)machine_survey("").cores : 1;
    for (size_t i = 1; i < MIN(MIN(count, cores), COUNT_OF(helpers)); i++)
        helpers[i] = thread_start(make_expected, d, NULL); /* one that cannot start leaves more to the others */
    while (!c->failed && (cores > 1 || !entry_at(c, index)->handle) && make_next(d))
        continue;
    while (!c->failed && !entry_at(c, index)->handle)
        monitor_wait(c->compiling, -1);
    void *handle = c->failed ? NULL : entry_at(c, index)->handle;
    monitor_unlock(c->compiling);
    for (size_t i = 1; i < COUNT_OF(helpers); i++)
        thread_join(helpers[i]);
    return handle;
}

/* ---- The core's life ---- */

bool device_core_open(device *d, error *err)
{
    device_core *c = core_of(d);
    c->lock = monitor_open(err);
    c->compiling = c->lock ? monitor_open(err) : NULL;
    return c->compiling != NULL;
}

void device_core_close(device *d)
{
    device_core *c = core_of(d);
    for (size_t i = 0; i < entry_count(c); i++)
        if (entry_at(c, i)->handle)
            pipeline_destroy(d, entry_at(c, i)->handle);
    bytes_free(&c->pipelines);
    monitor_close(c->compiling);
    monitor_close(c->lock);
}
