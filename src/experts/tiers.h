/* The routed experts of one program, across video memory, host memory and the model's file. */
#pragma once

#include "plan/backend.h"

typedef struct expert_tiers expert_tiers;

/* What a plan's routed experts take. Reads no weight data. */
typedef struct expert_sizes {
    int layers;
    size_t all_bytes;        /* in the file */
    size_t slot_bytes;       /* of video memory that holds them all */
    size_t host_bytes;       /* of host memory that holds them all */
    size_t least_host_bytes; /* below this, tiers_open refuses */
    size_t table_bytes;      /* of host memory that the tiers need besides */
} expert_sizes;

expert_sizes tiers_measure(const plan *p);

typedef enum miss_route { MISSES_FASTEST, MISSES_ON_DEVICE, MISSES_ON_CPU, MISSES_SHARED } miss_route;

typedef struct tier_options {
    const plan *plan;
    size_t host_bytes;        /* the budget. Below what holds them all, an expert on the device leaves host memory */
    backend *cpu;             /* works out a GPU's misses; NULL if there is no GPU */
    miss_route misses;        /* of a GPU */
    const char *profile_path; /* what is learnt is read from here and written back; may be NULL */
} tier_options;

/* Borrows the plan and the CPU. Takes no memory for experts until a program attaches. */
expert_tiers *tiers_open(const tier_options *options, error *err);
void tiers_close(expert_tiers *t); /* after its program. Accepts NULL */

expert_source *tiers_source(expert_tiers *t);

typedef enum expert_tier { TIER_DEVICE, TIER_HOST, TIER_FILE, TIER_COUNT } expert_tier;

/* Sums since the tiers opened. A use is one expert in one run. */
typedef struct tier_counts {
    uint64_t uses[TIER_COUNT];       /* by where the expert was when it was needed; wide runs are left out */
    uint64_t cpu_uses;               /* of those, what the CPU worked out for a GPU */
    uint64_t filled_bytes;           /* copied into slots */
    uint64_t link_bytes;             /* that a GPU read from host memory, in place or for wide runs */
    uint64_t file_bytes, file_us;    /* read from the file, and the time during which some read was under way */
    uint64_t held_bytes[TIER_COUNT]; /* now; of the file, what is nowhere else */
    uint64_t room_bytes[TIER_COUNT]; /* now */
} tier_counts;

/* Any thread may call these three. */
tier_counts tiers_count(expert_tiers *t);

/* Of the uses, those below the fastest tier that there is. Quick enough for every run. */
uint64_t tiers_misses(expert_tiers *t);

/* For each expert of a layer: its fastest tier, and how much it has been used of late, from 0 to 1. */
void tiers_map(expert_tiers *t, int layer, uint8_t *tier, float *heat);
