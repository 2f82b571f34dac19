#include "server/connections.h"

#include "base/common.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define NEVER INT64_MAX

struct connection {
    connections *owner; /* NULL for a free place; under the lock, like `socket` */
    socket_handle socket;
    _Atomic int64_t deadline_us;
};

struct connections {
    int64_t silent_us;
    monitor *lock;
    thread *watch;
    bool is_closing;
    connection places[CONNECTION_LIMIT + REFUSED_CONNECTIONS];
};

/* A deadline that is set during a sleep lies past the end of that sleep, so nobody has to wake this thread for one. */
static void watch(void *context)
{
    connections *all = context;
    monitor_lock(all->lock);
    while (!all->is_closing) {
        int64_t now_us = clock_us(), sleep_us = all->silent_us;
        for (connection *c = all->places; c < all->places + COUNT_OF(all->places); c++) {
            int64_t deadline_us = c->owner ? c->deadline_us : NEVER;
            if (deadline_us > now_us)
                sleep_us = MIN(sleep_us, deadline_us - now_us);
            else
                socket_cut(c->socket);
        }
        monitor_wait(all->lock, sleep_us);
    }
    monitor_unlock(all->lock);
}

connections *connections_open(int silent_seconds, error *err)
{
    connections *all = calloc(1, sizeof *all);
    if (!all) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    all->silent_us = (int64_t)silent_seconds * 1000000;
    all->lock = monitor_open(err);
    if (all->lock && (!silent_seconds || (all->watch = thread_start(watch, all, err))))
        return all;
    connections_close(all);
    return NULL;
}

void connections_close(connections *all)
{
    if (!all)
        return;
    if (all->watch) {
        monitor_lock(all->lock);
        all->is_closing = true;
        monitor_wake_all(all->lock);
        monitor_unlock(all->lock);
        thread_join(all->watch);
    }
    monitor_close(all->lock);
    free(all);
}

connection *connection_add(connections *all, socket_handle socket)
{
    connection *c = NULL;
    monitor_lock(all->lock);
    for (size_t i = 0; !c && i < COUNT_OF(all->places); i++)
        c = all->places[i].owner ? NULL : all->places + i;
    if (c) {
        c->owner = all;
        c->socket = socket;
        connection_await_client(c);
    }
    monitor_unlock(all->lock);
    return c;
}

void connection_remove(connection *c)
{
    if (!c)
        return;
    monitor *lock = c->owner->lock;
    monitor_lock(lock);
    c->owner = NULL;
    monitor_unlock(lock);
}

bool connection_is_within_limit(const connection *c)
{
    return c - c->owner->places < CONNECTION_LIMIT;
}

void connection_await_client(connection *c)
{
    c->deadline_us = clock_us() + c->owner->silent_us;
}

void connection_await_server(connection *c)
{
    c->deadline_us = NEVER;
}
