/* What the ranks of a job need of MPI. Each make of MPI has its own binary interface, so this lives in a module that is
 * built against one and exports `hearth_transport`. One thread at a time; the one that starts also finishes, and only
 * those two calls wait. */
#pragma once

#include <stdbool.h>

enum { MAX_RANKS = 64, MACHINE_NAME_BYTES = 64 };

/* A send or a receive that is under way. */
typedef struct transfer transfer;

typedef struct transport {
    const char *version; /* HEARTH_VERSION: a module of another build is refused */

    /* Joins the job. With at most MAX_RANKS, names each rank's machine. */
    bool (*start)(int *rank, int *size, char machines[MAX_RANKS][MACHINE_NAME_BYTES]);

    /* Whether something with this tag has come from any rank. One rank's come in order. */
    bool (*probe)(int tag, int *from, int *byte_count);

    /* NULL on failure. `data` is in use until the transfer is done. */
    transfer *(*send)(int to, int tag, const void *data, int byte_count);
    transfer *(*receive)(int from, int tag, void *data, int byte_count);

    /* Frees the transfer if it is done, for good or ill. */
    bool (*is_done)(transfer *t, bool *failed);

    void (*finish)(void);  /* together with all others */
    void (*end_job)(void); /* has the launcher end every rank, this one too */
} transport;
