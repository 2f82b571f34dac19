/* How a program reaches routed experts that it does not own. src/experts/ decides where each one is; a backend only
 * asks, copies and points. A *layer* is an experts step, numbered in the order of the program's plan. */
#pragma once

#include "plan/plan.h"
#include "plan/progress.h"

enum { EXPERT_PARTS = 3 }; /* gate, up, down */

/* One expert in host memory. Each part has the file's layout and is aligned to EXPERT_ALIGNMENT at least.
 * If a device is attached, the EXPERT_SLACK_BYTES after each are zero: kernels read past a matrix's end. */
typedef struct expert_address {
    const void *parts[EXPERT_PARTS];
} expert_address;

enum { EXPERT_ALIGNMENT = 16, EXPERT_SLACK_BYTES = 1280 };

/* Why a run fails if `hold` has no room for its layer. */
#define FAIL_NO_EXPERT_ROOM(err)                                                                                       \
    FAIL(err, HEARTH_IO, "no room for an expert: earlier reads of the model have not ended")

static inline const weight *expert_part(const expert_set *set, int part)
{
    return part == 0 ? set->gate : part == 1 ? set->up : set->down;
}

static inline size_t expert_part_bytes(const expert_set *set, int part)
{
    return weight_matrix_bytes(expert_part(set, part));
}

/* On a device the parts follow one another in a *slot*. With EXPERT_PARTS, this is the size of the slot.
 * An expert that lies the same way in host memory is copied in one piece, which is faster. */
static inline size_t expert_slot_at(const expert_set *set, int part)
{
    size_t at = 0;
    for (int i = 0; i < part; i++)
        at += ROUND_UP(expert_part_bytes(set, i) + EXPERT_SLACK_BYTES, 256);
    return at;
}

/* ---- What a program on a device with memory of its own offers ---- */

/* Device memory that may hold slots, at multiples of 256 bytes. */
typedef struct expert_region {
    size_t bytes;
    int pool;          /* -1 if it is the experts' own. Else it is lent by a paged cache of that pool, which takes */
    size_t page_bytes; /* this much of its start for each page up to the highest that has been used */
} expert_region;

typedef struct expert_slot {
    int region; /* -1 for none */
    size_t at;
} expert_slot;

typedef struct expert_device expert_device;
struct expert_device {
    const expert_region *regions;
    int region_count;

    /* Lets the device read this host memory in place, and copy it fast. Unpin before freeing it. */
    bool (*pin)(expert_device *d, void *memory, size_t byte_count, error *err);
    void (*unpin)(expert_device *d, void *memory);

    /* Copies an expert from pinned memory to a slot that no table points to, or from any slot back, and waits.
     * One thread at a time, which may be another than the one in a run. */
    bool (*copy)(expert_device *d, int layer, expert_slot slot, const expert_address *host, bool to_device, error *err);

    /* Says where later runs find an expert. Only inside `attach`, `begin` and `reclaim` of the source. */
    void (*point)(expert_device *d, int layer, int expert, expert_slot slot);
};

/* ---- What a program may ask for. Only the thread that calls the program calls these ---- */

typedef struct expert_use {
    int32_t expert, rows; /* how many rows of the run chose it */
} expert_use;

/* Part of an experts step for the host to work out: for each row, the sum of weight * E(norm(in)) over its routes,
 * without down_bias. Routes are as a route step writes them, and one whose id is negative is left out. */
typedef struct expert_job {
    const experts_step *step;
    int rows;
    const float *in, *routes;        /* rows one after another */
    const expert_address *addresses; /* by expert; only those of the routes are read */
    float *out;
} expert_job;

enum { MOST_JOB_ROWS = 16 };

typedef struct expert_source expert_source;
struct expert_source {
    bool shares_with_cpu; /* else `cpu_share`, `compute` and `took` are not called */

    /* Once, at the end of `compile`: fills the tiers. `device` is NULL if the program reads host memory as its own. */
    bool (*attach)(expert_source *s, expert_device *device, progress report, error *err);

    /* In `discard`, also after a failed `attach`: no call to the device follows. */
    void (*detach)(expert_source *s);

    /* The first `pages` of a pool are the cache's from now on. Returns when no slot or copy touches them. */
    void (*reclaim)(expert_source *s, int pool, int pages);

    /* Around each run. `begin` puts finished moves into effect and starts new ones; `end` drops every hold.
     * A *wide* run reads most experts of each layer once: they pass through, and displace nothing. */
    void (*begin)(expert_source *s, bool wide);
    void (*end)(expert_source *s);

    /* Starts to bring an expert into host memory, and keeps it there until `drop`. A second hold changes nothing.
     * False means no room until others are dropped; one whole layer's experts always have room. */
    bool (*hold)(expert_source *s, int layer, int expert);

    /* Waits for a held expert, for a bounded time. After a failure the run must fail, and the next may succeed. */
    bool (*wait)(expert_source *s, int layer, int expert, expert_address *address, error *err);
    bool (*has_arrived)(expert_source *s, int layer, int expert); /* whether `wait` would return at once */
    void (*drop)(expert_source *s, int layer, int expert);

    /* The experts that a layer used in this run, each once, hits and misses alike. At most once for each layer. */
    void (*note)(expert_source *s, int layer, const expert_use *uses, int count);

    /* Of `misses` experts in host memory that a device needs now, how many the CPU should take. */
    int (*cpu_share)(expert_source *s, int layer, int misses);
    bool (*compute)(expert_source *s, int layer, const expert_job *job, error *err);

    /* How long the layer took from `cpu_share` until the device had finished it, for later shares. */
    void (*took)(expert_source *s, int layer, int misses, int on_cpu, double us);
};
