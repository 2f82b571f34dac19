/* A device that is host memory, and fails the test when a rule of plan/expert_source.h is broken. */
#pragma once

#include "base/thread.h"
#include "experts/toy.h"

enum { MOST_REGIONS = 3, MOST_TOY_LAYERS = 8, MOST_TOY_EXPERTS = 32, STAND_IN_PAGE_BYTES = 9000 };

typedef struct stand_in {
    expert_device device;
    const toy *model;
    expert_source *source;
    expert_region regions[MOST_REGIONS];
    uint8_t *memory[MOST_REGIONS];
    bool may_point;
    uint64_t seed; /* for whoever copies */

    monitor *lock; /* guards the rest */
    const uint8_t *pinned;
    size_t pinned_bytes;
    expert_slot table[MOST_TOY_LAYERS][MOST_TOY_EXPERTS];
    int pages[MAX_POOLS];
    int fail_every, copies, copies_back; /* the first may be set: 0 for never */
    bool copying;
    const char *broken; /* the first rule */
} stand_in;

/* Region 0 is the experts' own, and pools 0 and 1 lend the others. A region of 0 bytes is left out. */
bool stand_in_attach(stand_in *d, const toy *model, expert_source *source, const size_t sizes[MOST_REGIONS],
                     error *err);
void stand_in_detach(stand_in *d);

/* Checks every slot that is pointed to, and every page that was reclaimed. */
void stand_in_begin(stand_in *d, bool wide);

/* And fills the pages, as a cache would. */
void stand_in_reclaim(stand_in *d, int pool, int pages);

bool stand_in_has(const stand_in *d, int layer, int expert);

/* That the address is pinned, and has the expert and its zeros. */
void stand_in_check(const stand_in *d, int layer, int expert, const expert_address *address);
