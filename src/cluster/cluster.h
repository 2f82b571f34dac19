/* The ranks of one job: messages of any length between them, and the watch over them. Any thread may call.
 *
 * MPI neither sleeps while it waits nor notices a rank that is paused. So a thread polls it, beside those that send
 * and receive. Polls also exchange beats between rank 0 and each other rank. Once a rank is *lost*, by silence or
 * because one piece of its work never ends, every call fails with a message that names it, and soon the job ends. */
#pragma once

#include "base/bytes.h"
#include "base/common.h"
#include "cluster/transport.h"

typedef struct hearth_cluster cluster;

/* On one channel, one rank's messages to another come in order. */
typedef enum channel {
    CHANNEL_RING,    /* from each rank to the next. A sender waits if the receiver is far behind, unless that is 0 */
    CHANNEL_CACHES,  /* between rank 0 and another */
    CHANNEL_OPENING, /* likewise */
    CHANNEL_COUNT,
} channel;

typedef struct cluster_patience {
    int64_t silence_us;
    int64_t work_us; /* for one piece of work, and for a silence while a model loads */
} cluster_patience;

/* Joins the job, of which the launcher has started `size` ranks. */
cluster *cluster_open(const transport *t, int size, cluster_patience patience, error *err);

/* On rank 0, first tells the others that the job is over. */
void cluster_close(cluster *c);

/* Without a cluster, which is NULL, there is one rank on a machine without a name. */
int cluster_rank(const cluster *c);
int cluster_size(const cluster *c);
const char *cluster_machine(const cluster *c, int rank);

/* False if a rank is lost, or if rank 0 has ended the job. */
bool cluster_check(cluster *c, error *err);
bool cluster_has_ended(cluster *c); /* the second of those */

/* Takes the message, and leaves it empty. If it cannot be sent, or lacked memory, a rank is lost. */
void cluster_send(cluster *c, int to, channel way, bytes *message);

/* Waits for the next message, which replaces `message`. Fails as cluster_check does. */
bool cluster_receive(cluster *c, int from, channel way, bytes *message, error *err);

/* From now on, a thread that waits for a message while its rank has no work spins for this long before it sleeps. */
void cluster_spin(cluster *c, int us);

/* All ranks call this together. Each gives `byte_count` bytes and gets those of all, by rank. If any has a `failure`,
 * which is NULL otherwise, all fail with that of the lowest. Accepts no cluster. */
bool cluster_share(cluster *c, const error *failure, const void *own, size_t byte_count, void *all, error *err);

/* Around each piece of work, on up to MAX_RANKS threads at once, each with its own number. Accepts no cluster. */
void cluster_mark_work(cluster *c, int worker, bool is_working);

/* A cluster holds one model at a time, so this is false if it has one. Until `cluster_loaded`, ranks are patient. */
bool cluster_take(cluster *c);
void cluster_loaded(cluster *c);
void cluster_give_back(cluster *c);
