/* What the files behind tiers.h share.
 *
 * All of it belongs to the thread that runs the program. The reader and the mover get jobs and hand them back, and
 * touch only the frames and slots that are locked for those jobs. Other threads read only what is atomic. */
#pragma once

#include "base/thread.h"
#include "experts/misses.h"
#include "experts/mover.h"
#include "experts/profile.h"
#include "experts/reader.h"
#include "experts/shelf.h"

enum { PATIENCE_US = 20 * 1000 * 1000 }; /* with a disk or a device that does nothing at all */

typedef enum frame_state {
    FRAME_NONE,
    FRAME_READY,
    FRAME_READING,
    FRAME_RETURNING, /* from the device */
    FRAME_FAILED,    /* until its last lock goes */
} frame_state;

typedef struct expert_state {
    int32_t frame, slot; /* or NOWHERE. A slot is the expert's from the start of its fill */
    uint16_t layer;
    uint8_t frame_state;
    bool pointed, held;
    bool listed;              /* among the holds of this run, even if it was dropped since */
    bool was_absent, was_cpu; /* in this run */
    atomic_uchar tier;        /* for other threads */
} expert_state;

typedef struct id_list {
    int *ids;
    int count;
} id_list;

typedef struct frame {
    read_request request; /* first, so that it leads to its frame */
    char *memory;
    bool as_slot, passing;
    unsigned run; /* in which its read began */
} frame;

typedef struct weight_file {
    direct_file *file; /* NULL for a weight that is not mapped */
    const void *start; /* of the map */
} weight_file;

typedef struct host_tier {
    char *pool;
    size_t pool_bytes;
    bool pinned;
    shelf shelf;
    frame *frames;
    id_list listed;  /* experts */
    id_list passing; /* frames that were taken from others since the last run that was not wide */
    int holds, reads;
    unsigned run;                       /* counts them */
    weight_file (*files)[EXPERT_PARTS]; /* by layer */
    direct_file **open_files;
    int file_count;
} host_tier;

typedef struct device_tier {
    expert_device *device; /* NULL for a program on the CPU */
    mover *mover;
    shelf shelf;
    expert_slot *slots; /* as the shelf's places; without a region once reclaimed */
    int reclaimed_pages[MAX_POOLS];
    id_list missed; /* in the last run that was not wide */
    id_list filled; /* and not yet pointed to */
    int *victims;   /* by class, while moves are chosen */
} device_tier;

typedef struct shared_counts {
    _Atomic uint64_t uses[TIER_COUNT], cpu_uses, filled_bytes, link_bytes, room_bytes[TIER_COUNT];
} shared_counts;

struct expert_tiers {
    expert_source source; /* first, so that it leads here */
    tier_options options;
    arena memory, attached_memory;
    expert_layout layout;
    expert_state *experts;
    bool host_holds_all;
    forecast forecast;
    profile *profile;
    miss_sharing sharing;
    reader *reader;
    host_tier host;
    device_tier device;

    bool wide;
    bool ages; /* the run has the first layer. A draft has only the last, and counts with the run that checks it */
    tier_counts run_counts; /* `link_bytes` has every miss, */
    uint64_t run_cpu_bytes; /* even those that the CPU took */
    shared_counts counts;
};

static inline const expert_layer *layer_of(const expert_tiers *t, int id)
{
    return &t->layout.layers[t->experts[id].layer];
}

/* After a change to `pointed` or `frame_state`. */
static inline void publish_tier(expert_state *e)
{
    bool in_host = e->frame_state == FRAME_READY || e->frame_state == FRAME_RETURNING;
    atomic_store_explicit(&e->tier, e->pointed ? TIER_DEVICE : in_host ? TIER_HOST : TIER_FILE, memory_order_relaxed);
}

/* ---- host_tier.c ---- */

bool host_open(expert_tiers *t, error *err);
void host_close(expert_tiers *t); /* after the reader and the mover have stopped */

/* As in expert_source. */
bool host_hold(expert_tiers *t, int id);
bool host_wait(expert_tiers *t, int id, expert_address *address, error *err);
bool host_has_arrived(expert_tiers *t, int id);
void host_drop(expert_tiers *t, int id);
void host_begin(expert_tiers *t);
void host_end(expert_tiers *t);

expert_address host_address(const expert_tiers *t, int id);

/* Reads an expert that has no frame into a vacant one, when the disk is free. */
void host_read_ahead(expert_tiers *t, int id);

/* For an expert that leaves the device: a locked frame, if one is vacant or has a colder expert. */
bool host_expect(expert_tiers *t, int id);
void host_returned(expert_tiers *t, int id, bool failed);

void host_lock(expert_tiers *t, int id);
void host_unlock(expert_tiers *t, int id);

/* Where the budget is short, frees the frame of an expert that is on the device. */
void host_trim(expert_tiers *t, int id);

/* ---- device_tier.c ---- */

bool device_open(expert_tiers *t, expert_device *device, error *err);
void device_begin(expert_tiers *t);
void device_reclaim(expert_tiers *t, int pool, int pages);

/* Takes note of the moves that have ended. */
void device_collect(expert_tiers *t);

/* For an expert whose slot is filled. */
void device_point(expert_tiers *t, int id);

/* ---- loading.c ---- */

bool load_tiers(expert_tiers *t, progress report, error *err);
