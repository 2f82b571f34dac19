/* What catalog.c, which serves the routes, shares with keeper.c, which loads and unloads. */
#pragma once

#include "base/thread.h"
#include "server/catalog.h"

typedef enum { ENTRY_UNLOADED, ENTRY_SLEEPING, ENTRY_LOADING, ENTRY_LOADED, ENTRY_UNLOADING } entry_state;

typedef struct entry {
    service service; /* first, so that a service leads to its entry */
    struct entry *next;
    entry_state state;
    int holders;
    int64_t used_us;
    bool is_listed;    /* its file was there at the last look */
    bool is_unwanted;  /* to be unloaded once it is idle */
    bool has_failed;   /* at its last load */
    bool lacks_memory; /* another model has to go before it is tried again */
    json_t *facts;     /* from describe_model, at its last load */
    float *scales;
} entry;

/* Lies on the stack of the thread that waits. */
typedef struct waiter {
    struct waiter *next;
    entry *wanted;
    enum { WAITER_QUEUED, WAITER_HOLDS, WAITER_FAILED } state;
    error *failure;
} waiter;

struct catalog {
    const service *front;
    thread *keeper;
    monitor *lock; /* guards the rest, and each entry apart from its service */
    arena memory;
    entry *entries;  /* by name; none is ever removed */
    waiter *waiters; /* oldest first */
    entry *leaving;  /* is to make room once its holders are done */
    server_state state;
    error first_failure;
    bool is_stopping;
};

/* The body of the catalog's thread. It returns once the catalog is stopping, and leaves loaded what is loaded. */
void keeper_run(void *context);

/* With the lock held, which it gives up for a while. The entry is loaded and idle. */
void keeper_unload(catalog *c, entry *e, entry_state after);

/* With the lock held. */
static inline bool entry_takes_holders(const catalog *c, const entry *e)
{
    return e->state == ENTRY_LOADED && !e->is_unwanted && e != c->leaving;
}
