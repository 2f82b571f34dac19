/* A backend runs plans on one device. One thread at a time may call a backend and its programs.
 * Only the CPU is shared: several threads may use a program each, or call `mix_experts`, and they take turns. */
#pragma once

#include "plan/expert_source.h"

typedef struct backend backend;
typedef struct program program; /* a plan made ready: weights in place, buffers and caches allocated */

typedef struct device_info {
    char name[16]; /* "CPU", "reference", "CUDA0" */
    char description[128];
    size_t total_bytes, free_bytes;
    bool is_gpu;
    bool shares_ram;  /* a GPU whose memory is the host's */
    bool is_software; /* a GPU that the CPU emulates: never picked by default */

    /* For bug reports, and to tell when a check must be repeated. They may be empty. */
    char driver[96], features[128];

    /* Which card it is, so that two backends' devices are known for one. Each is 0 if the API does not say. */
    uint64_t pci;  /* from device_set_pci */
    uint64_t luid; /* on Windows: the bytes of the adapter's LUID */
} device_info;

static inline void device_set_pci(device_info *info, uint32_t domain, uint32_t bus, uint32_t slot)
{
    info->pci = (uint64_t)domain << 32 | bus << 16 | slot << 8 | 1;
}

typedef struct backend_options {
    int index;                   /* among the devices of this kind */
    int threads, prompt_threads; /* 0 chooses */
    const char *variant;         /* NULL for the best kernels, or a name that the kind's `variant` gave */

    /* May be NULL. Tells the user something, since what a module logs itself would miss the program's sink. */
    void (*notify)(const char *line);
} backend_options;

typedef struct program_limits {
    int rows, wanted; /* in one run */
    int sequences;
    int table_length;     /* entries in one sequence's page table */
    int pages[MAX_POOLS]; /* in each pool */

    /* With tiers, routed experts come from `experts`, which only `compile` needs and the program borrows. A GPU sets
     * `expert_bytes` aside for them, and counts that among its weights. */
    bool expert_tiers;
    size_t expert_bytes;
    bool lends_nothing; /* experts get `expert_bytes` alone, and no part of the caches */
    expert_source *experts;
} program_limits;

typedef struct memory_need {
    size_t weight_bytes, cache_bytes, buffer_bytes; /* on the device */
    size_t host_bytes;                              /* what a GPU needs in host memory besides */
    size_t lent_bytes;                              /* of the caches, which experts may use while it is empty */
    int token_dispatches;                           /* of one row, with a full context; 0 if they are not counted */
} memory_need;

/* Moves part of a cache between a program and its stored form (cache.h) in host memory. */
typedef struct cache_copy {
    int cache;      /* in the plan's list */
    int unit;       /* the page of a paged cache, else the sequence */
    int length;     /* of that sequence, without its tentative rows. After a copy to it, its next span replays none */
    void *stored;   /* aligned for floats, unless the cache is paged */
    bool to_device; /* else `stored` is written */
} cache_copy;

/* The index of the row whose input is line `line` of a stored ring; negative before the sequence's start. */
static inline int cache_copy_ring_index(const cache_copy *copy, const cache *ring, int line)
{
    return copy->length - (ring->taps - 1) + line;
}

/* Each backend's own struct begins with this one. */
struct backend {
    device_info device;
    int exact_rows;           /* in runs of up to this many rows, a row's bits do not depend on the rows beside it */
    int prompt_rows;          /* the run length at which prompts are fastest */
    bool int8_activations;    /* products with quantized weights round their inputs to 8 bits */
    bool needs_whole_tiles;   /* refuses heads whose size is no multiple of 16 */
    unsigned abilities;       /* of plan.h. No plan that needs others may reach it: see backend_accepts */
    size_t most_expert_bytes; /* that it takes as a program's `expert_bytes`; 0 for any number */
    const char *own_cases;    /* NULL, or a filter of the selftest: in other cases these kernels only repeat a set */

    /* What compile would take. Reads no weight data. */
    bool (*measure)(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err);

    /* Borrows the plan. A shape or type that the device cannot run is an error here, never at run time. */
    program *(*compile)(backend *b, const plan *p, const program_limits *limits, progress report, error *err);

    /* Returns when the results are on the host; the plan's upkeep may still be running, and its failure is the next
     * call's. The batch is within the limits and its tokens within the tables. */
    bool (*run)(program *compiled, const batch *work, results *out, error *err);

    /* One row of the only output of the last run, which had `pick`. Valid until the next such call or run. */
    const float *(*read_output)(program *compiled, int wanted_row, error *err);

    /* Between runs. `stored` is the caller's again when this returns. */
    bool (*copy_cache)(program *compiled, const cache_copy *copy, error *err);

    void (*discard)(program *compiled); /* accepts NULL */

    /* Only the CPU has it, for a GPU's misses. Up to MOST_JOB_ROWS rows. */
    bool (*mix_experts)(backend *b, const expert_job *job, error *err);

    /* Only the CPU has it. Its threads stay awake for this long after a run, while other ranks have their turns. */
    void (*stay_awake)(backend *b, int us);

    /* Measures how fast the device reads its own memory. */
    bool (*read_bandwidth)(backend *b, double *bytes_per_second, error *err);

    /* Only a GPU has it. Gives the device a trifle of work and waits, so that the system sees it in use. */
    bool (*beat)(backend *b, error *err);

    /* Only where the system can take back what it had granted: how much more device memory the process now holds. */
    size_t (*excess_bytes)(backend *b);

    /* Only where kernels are compiled as they are needed, for the selftest. Another backend on this device, for another
     * thread, that shares the compiled kernels. It has the set `variant`, which needs no more of the device than `b`
     * does, or for NULL the same set. Any thread may call. Close it before `b`. */
    backend *(*open_twin)(backend *b, const char *variant, error *err);

    void (*close)(backend *b); /* after its programs */
};

/* Ask before `measure` or `compile`. */
static inline bool backend_accepts(const backend *b, const plan *p, error *err)
{
    unsigned needed = p->later_phases ? ABILITY_IMAGES : 0;
    for (int i = 0; i < p->step_count; i++)
        needed |= step_abilities(&p->steps[i]);
    char lacking[ABILITY_NAMES_BYTES];
    name_abilities(needed & ~b->abilities, lacking);
    return !*lacking || FAIL(err, HEARTH_UNSUPPORTED, "%s has no kernels for %s", b->device.name, lacking);
}

/* A kind of backend. A module that is loaded at run time exports one as `hearth_backend_kind`. */
typedef struct backend_kind {
    const char *version; /* HEARTH_VERSION: a module of another build is refused */

    /* Describes up to `capacity` devices and returns how many. With none, `why` says what is missing. */
    int (*list)(device_info *devices, int capacity, error *why);

    /* The name of each set of kernels that the device can run, best first; NULL past the last. */
    const char *(*variant)(int device, int index);

    backend *(*open)(const backend_options *options, error *err);
    /* NULL, unless asking a device for its memory takes some of it, and time. Then `list` leaves the memory at 0, and
     * this fills it in, or says why the device cannot be used. */
    bool (*read_memory)(int device, device_info *info, error *why);
} backend_kind;
