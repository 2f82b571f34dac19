/* A thread that copies experts to and from a device, in the order given. One thread calls a mover. */
#pragma once

#include "plan/expert_source.h"

enum { MOST_MOVES = 128 }; /* from mover_add until mover_finished returns them */

typedef struct mover mover;

typedef struct move {
    int id, slot; /* the caller's */
    int layer;
    expert_slot where;
    expert_address host;
    bool to_device;
    bool failed; /* afterwards */
} move;

mover *mover_open(expert_device *device, error *err);
void mover_close(mover *m); /* forgets what has not begun. Accepts NULL */

/* While moves keep coming, neither of these takes a lock or calls the system. */
void mover_add(mover *m, const move *job);
bool mover_finished(mover *m, move *job); /* the oldest, if it has ended */

/* How many were added and have not been returned. */
int mover_pending(const mover *m);

/* Sleeps until all have ended, or for `patience_us`. False if not even the oldest has. */
bool mover_wait(mover *m, int64_t patience_us);
