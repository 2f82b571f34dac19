/* The GPU backend's own view of a device and of a compiled plan. */
#pragma once

#include "backend/gpu/runtime.h"
#include "plan/run_shape.h"

typedef struct gpu_backend {
    backend base;
    int index;
    gpu_queue *queue;
    gpu_properties properties;
} gpu_backend;

/* Places are offsets into a program's one allocation. */
typedef struct placed_weight {
    size_t at, table_at, scales_at;
    bool has_table; /* routed experts */
    bool in_tiers;  /* the same, with only their table and scales here */
    bool on_host;   /* an embedding table that nothing else reads: each run sends the lines that it needs */
} placed_weight;

/* At `scales_at`, an EXL3 weight has the factors of its inputs and then those of its outputs. */
static inline size_t in_scales_bytes(const weight *w)
{
    return quant_is_trellis(w->type) ? (size_t)w->matrices * (size_t)weight_padded(w, w->inputs) * 2 : 0;
}

static inline size_t scales_bytes(const weight *w)
{
    if (quant_is_trellis(w->type))
        return in_scales_bytes(w) + (size_t)w->matrices * (size_t)weight_padded(w, w->outputs) * 2;
    return w->scales ? (size_t)w->matrices * sizeof(float) : 0;
}

typedef struct placed_cache {
    size_t at;
    size_t second_at; /* the values of a paged cache, the log of a matrix state */
} placed_cache;

/* The step of each kernel in a profiled run. */
typedef struct launch_log {
    int *steps;

    int count;
} launch_log;

typedef struct recorded_run {
    run_shape shape;
    gpu_graph *graph, *upkeep; /* the second may be NULL */
    uint64_t last_use;
} recorded_run;

enum { MAX_GRAPHS = 48 };

typedef struct gpu_tiers gpu_tiers;

struct program {
    gpu_backend *device;
    const plan *plan;
    program_limits limits;
    arena memory;

    uint8_t *base; /* on the device; NULL while only measuring */
    memory_need need;
    placed_weight *weights;
    size_t uploaded_bytes; /* the start of the allocation */
    gpu_tiers *tiers;      /* NULL if the program owns its experts */
    placed_cache *caches;
    const weight *
        *host_embeds[MAX_PHASES]; /* by run_kind: the table of each embed step that is on the host, in order */
    int host_embed_count[MAX_PHASES];
    bool has_slabs[MAX_PHASES]; /* by phase: see slabs.c */
    size_t *value_at;
    bool *value_is_half; /* written as f16, since only products read it */
    size_t codebooks_at, tables_at, message_at, stamps_at, scratch_at, total_bytes;
    size_t scratch_bytes, message_bytes, reply_bytes, table_entries;
    size_t spare_row_at; /* in the reply, past the most candidates: where one row of the output is read to */
    int most_launches;

    uint8_t *message, *reply; /* pinned: the batch of each phase, and the results */
    int32_t *known_tables;    /* the page tables as the device has them */
    recorded_run graphs[MAX_GRAPHS];
    uint64_t run_count;
    gpu_mark *replied; /* where a run's results are ready, if upkeep follows */
};

static inline void *program_address(const program *p, size_t at)
{
    return p->base ? p->base + at : (void *)(uintptr_t)(at + 256); /* never NULL, which means "none" */
}

/* A plan has phases or draft steps, not both. */
static inline int run_kind(const run_shape *shape)
{
    return shape->phase + shape->drafts;
}

static inline size_t program_messages_bytes(const program *p)
{
    return p->message_bytes * (size_t)(p->plan->later_phases + 1);
}

static inline uint8_t *program_message(const program *p, int phase)
{
    return p->message ? p->message + (size_t)phase * p->message_bytes : NULL;
}

/* layout.c: checks that the device can run the plan, and decides where everything goes. Touches no device memory. */
bool program_lay_out(program *p, error *err);
size_t program_place(program *p, size_t byte_count);
gpu_cells layout_cells(const cache *c, bool values);

static inline int ring_slots(const cache *c)
{
    return MAX(RING_SLOTS, c->taps - 1 + MAX_TENTATIVE);
}

/* In the log of a matrix state. With KDA's options, as many kda_decays follow them. */
static inline size_t delta_records(const program *p, const cache *c)
{
    return (size_t)p->limits.sequences * (size_t)c->heads * MAX_TENTATIVE * (DELTA_SIZE / DELTA_SLICE);
}

/* Rows of floats start at multiples of 16 bytes. */
static inline int float_pitch(int width)
{
    return ROUND_UP(width, 4);
}

/* upload.c */
bool program_upload(program *p, progress report, error *err);

/* caches.c */
bool program_copy_cache(program *p, const cache_copy *copy, error *err);

/* run.c */
bool program_run(program *p, const batch *work, results *out, error *err);
const float *program_read_output(program *p, int wanted_row, error *err);
