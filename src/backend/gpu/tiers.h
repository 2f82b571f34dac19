/* A program whose routed experts come from an expert_source. Those on the device lie in slots, and the others reach it
 * in one of two ways. In a *wide* run all of them stream through a ring of banks, ahead of the layer that needs them.
 * In any other, a layer asks the host for what it misses, and gets it copied to the banks, reads it in place or leaves
 * it to the CPU. */
#pragma once

#include "backend/gpu/kernels/tier_args.h"
#include "backend/gpu/launch.h"
#include "base/bytes.h"

enum { BANKS = 4 };

typedef struct tier_layer {
    const step *step;
    const expert_set *set;
    int experts;
    int first; /* the number of its first expert among all layers' */
    size_t slot_bytes;
} tier_layer;

/* The experts of a layer, in this range of ids, whose absent ones fill one bank. */
typedef struct expert_chunk {
    int layer, first, end;
} expert_chunk;

typedef struct expert_stream {
    size_t banks_at, bank_bytes;
    gpu_queue *queue;
    gpu_mark *filled[BANKS], *emptied[BANKS];
    const uint8_t **tables; /* pinned: as on the device */
    expert_chunk *chunks;   /* of this run */
    int count, sent, used, dropped;
    int held_layer, held_expert; /* the next to hold */
} expert_stream;

struct gpu_tiers {
    expert_device device; /* first, so that one leads to the other */
    program *p;
    expert_source *source; /* once attached */
    tier_layer *layers;
    int layer_count, expert_count, record_words;
    size_t *region_at;
    size_t homes_at, tables_at, zeros_at, zero_bytes, records_at, state_at;
    int cpu_floats; /* for each of the rows that the CPU gets */

    bytes pins;       /* of pinned ranges */
    gpu_queue *mover; /* for the source's copies */
    uint32_t *homes;  /* pinned: as the next run will have them */
    bool homes_changed;
    bool copies_misses;         /* as many as the banks hold */
    int cache_pages[MAX_POOLS]; /* that have been reclaimed */

    mailbox *box;
    uint32_t *records; /* pinned */
    cpu_rows cpu;
    expert_stream stream;

    /* Of the run at hand. */
    const batch *work;
    bool wide, failed;
    error failure;
    int served_layer, held_count;
    int32_t held[MAX_EXPERTS];
    expert_address addresses[MAX_EXPERTS]; /* by expert */
};

/* ---- tiers.c: memory, and what the source may do with it. All but the first need p->tiers ---- */

bool tiers_lay_out(program *p, error *err); /* after the weights and caches */
bool tiers_attach(program *p, progress report, error *err);
void tiers_detach(program *p); /* also after a failure */

/* Before anything is written to this page. */
void tiers_take_page(program *p, int pool, int page);

const tier_layer *tiers_layer_of(const gpu_tiers *t, const step *s);

/* Copies an expert between pinned memory and a slot. */
void tiers_copy(gpu_queue *q, const tier_layer *layer, uint8_t *slot, const expert_address *host, bool to_device);

/* Where kernels see pinned memory. */
const uint8_t *tiers_device_view(const gpu_tiers *t, const void *host);

/* ---- misses.c ---- */

/* Around a run's launches. The second serves the device until it has finished its last experts. */
void misses_begin_run(program *p, const batch *work, const run_shape *shape);
bool misses_end_run(program *p, error *err);

/* Between the router and the products, and after them. The first leaves `routing` with routes. */
ask_args launch_ask(launcher *l, const step *s, gpu_routing *routing);
void launch_add_cpu(launcher *l, ask_args asked);
void launch_report(launcher *l); /* after the last experts step */

/* ---- stream.c ---- */

void stream_lay_out(gpu_tiers *t);
bool stream_open(gpu_tiers *t, error *err);
void stream_close(gpu_tiers *t);

bool run_is_wide(const gpu_tiers *t, const run_shape *shape);
void stream_begin(gpu_tiers *t);
void stream_end(gpu_tiers *t); /* drops every hold; more calls do nothing */

/* The next range of a streamed layer's experts: products that are launched now find them through the table.
 * False when the layer is done. */
bool stream_next(gpu_tiers *t, const tier_layer *layer, expert_chunk *chunk);

static inline bool is_streamed(const launcher *l, const step *s)
{
    return l->p->tiers && !s->wanted_only && run_is_wide(l->p->tiers, &l->shape);
}
