/* Decides where a model's layers go and how long its context is, and adds up the memory that this takes.
 * It asks only `measure` of the backends, so it works on a plan without data. */
#pragma once

#include "plan/backend.h"

enum { MAX_STAGES = 2 };

/* A zero leaves the choice to the placement. */
typedef struct placement_wish {
    const plan *whole;
    const struct placement_wish *draft; /* or NULL; counted with the same context, on the devices that both use */
    int layers, trained_context;
    backend *device;
    backend *host;           /* the CPU, for the layers that `device` does not take; NULL if that is the CPU itself */
    size_t other_host_bytes; /* the vocabulary and whatever else the caller holds */
    size_t host_bytes_per_token; /* of the context, likewise */
    int device_layers;           /* negative for none */
    int context, batch_rows;
    int sequences;     /* at least 1 */
    int verified_rows; /* that give logits in a step with drafts */
    bool all_logits;
    bool quiet; /* logs nothing */
} placement_wish;

/* A run of steps on one device. */
typedef struct stage {
    backend *device;
    const plan *steps;
    int first_step; /* in the whole plan */
} stage;

typedef struct placement {
    const plan *whole;
    stage stages[MAX_STAGES]; /* as llama.cpp, the host has the first layers and the device the last */
    int stage_count;
    int context, device_layers;
    program_limits limits;
    hearth_memory uses[MAX_STAGES]; /* the device, then the host */
    int use_count;
    arena memory; /* of the parts of the plan */
} placement;

/* Fills a zeroed placement with the best that fits, and logs where that is less than was wished. If nothing fits it
 * is the nearest miss. Borrows the plans and the backends. Free it also after a failure. */
bool placement_choose(const placement_wish *wish, placement *chosen, error *err);
void placement_free(placement *p);

/* False if memory is short, with a message that says where and by how much. */
bool placement_fits(const placement *p, error *err);

/* The host memory for the whole plan's input in the largest run. */
size_t placement_input_bytes(const placement *p);

/* The public form of a device's description. */
hearth_device placement_describe_device(const device_info *device);
