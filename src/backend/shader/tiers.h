/* A program whose routed experts come from an expert_source. A shader cannot wait for the host, so a run is cut into
 * segments, and the host submits each when it can go ahead. A layer has these, which begin as segment_start says:
 *
 *   ...             ends with the *question*: the routes, and the inputs if the CPU may need them
 *   AS_A_GUESS      for a few rows: the experts step with what is on the device, while the host reads the question
 *   AFTER_ANSWER    the step with the host's table, which also has the absent experts that it copied to *guest* slots.
 *                   It is left out after a guess if there are none
 *   AFTER_EXPERTS   adds what the CPU has worked out, and goes on to the next question
 *
 * A table points an expert that the device does not have at a slot of zeros. */
#pragma once

#include "backend/shader/program.h"

struct shader_tiers {
    expert_device device; /* first, so that one leads to the other */
    program *p;
    expert_source *source; /* once attached */
    expert_region regions[MOST_BANKS];
    placed_banks guests; /* the banks after the regions. They start with the slot of zeros */
    size_t guest_bytes;
    int guest_count;
    place tables;             /* of all layers */
    transfer mover, streamer; /* for the source's copies, and for those of a prompt */
    bytes imports;

    /* What the host and the device tell each other. First comes a copy of `tables` without guests. */
    buffer *box;
    size_t answer_at, routes_at, in_at, out_at, box_bytes;
    size_t cpu_sum_bytes; /* the rest of `out` holds zeros */

    bool *had_guests; /* by layer, the last time */

    /* Of the layer at hand. The CPU takes the first of the held experts, and the others are guests, in a ring. */
    int layer, held_count, cpu_count, first_guest;
    int32_t held[MAX_EXPERTS];
    expert_address addresses[MAX_EXPERTS]; /* by expert */
};

static inline void *tiers_in_box(const shader_tiers *t, size_t at)
{
    return buffer_data(t->box) + at;
}

static inline expert_entry *tiers_homes(const shader_tiers *t, int layer)
{
    return tiers_in_box(t, t->p->layers[layer].table.at - t->tables.at);
}

static inline bool tiers_cpu_may_share(const shader_tiers *t, int rows)
{
    return rows <= MOST_JOB_ROWS && (!t->source || t->source->shares_with_cpu);
}

/* ---- tiers.c ---- */

/* For the slots of a program, with banks left for its guests. */
size_t tiers_most_bytes(const device_traits *traits);

/* After the layers are listed. Gives each a table, and the same banks. */
bool tiers_lay_out(program *p, error *err);
bool tiers_attach(program *p, progress report, error *err);
void tiers_detach(program *p); /* also after a failure */

/* Needs a flush, as transfer_send does. */
void tiers_send(const shader_tiers *t, transfer *by, int layer, expert_entry slot, const expert_address *host);

void tiers_record_start(dispatcher *d);
step_dispatch tiers_record_experts;

/* ---- misses.c ---- */

/* Submits a run's segments, does the host's part between them, and waits. */
bool tiers_play(program *p, segment *segments, size_t count, const run_shape *shape, error *err);
