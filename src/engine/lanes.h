/* A *lane* is the stages of one device's share of a model, with a thread that runs them. Packets pass through this
 * rank's lanes one after another, and through each in the order in which they were pushed. So every stage sees the same
 * runs and copies as if each had ended before the next began. */
#pragma once

#include "cluster/cluster.h"
#include "engine/packet.h"
#include "engine/stages.h"

typedef struct lane_set lane_set;

/* All is borrowed. */
typedef struct lane_setup {
    const placement *where;
    const memory_stage *compiled;
    cluster *ranks;         /* or NULL */
    bool pusher_runs_first; /* the first lane has no thread of its own */

    /* On the last lane's thread. The packet is the callee's. */
    void (*passed)(void *context, packet *p);
    void *context;
} lane_setup;

lane_set *lanes_open(const lane_setup *setup, error *err);

/* After the packets that have been pushed. */
void lanes_close(lane_set *l);

/* One thread at a time. */
void lanes_push(lane_set *l, packet *p);

/* The same on the caller's thread, if all that was pushed has passed. */
void lanes_run(lane_set *l, packet *p);
