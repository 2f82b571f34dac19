/* Decides where a model's layers and experts go and how long its context is, and adds up the memory that this takes.
 * It asks only `measure` of the backends, so it works on a plan without data. */
#pragma once

#include "experts/tiers.h"

/* A wish has one device, and comes to one or two stages. The larger numbers are for the sum of a division.h. */
enum { MAX_STAGES = 128, MAX_OWN_SHARES = 16, MAX_USES = MAX_OWN_SHARES + 1 };

/* What is asked for routed experts. A zero leaves the choice to the placement. */
typedef struct expert_wish {
    bool fixes_device; /* a GPU gives them `device_bytes`, no more and no less */
    size_t device_bytes, host_bytes;
    bool is_for_all_layers; /* of a model that is split, each GPU has only its part of `device_bytes` */
    int conversation_mib;   /* as cache_ram_mib: what competes with them for the host's memory */
} expert_wish;

/* An image encoder, which has its place already. */
typedef struct tower_wish {
    backend *device;
    memory_need need;
} tower_wish;

/* A zero leaves the choice to the placement. */
typedef struct placement_wish {
    const plan *whole;
    const struct placement_wish *draft; /* or NULL; counted with the same context, on the devices that both use */
    const expert_wish *experts;         /* without it, experts stay with their layers and get no tiers */
    const tower_wish *tower;            /* or NULL */
    int layers, trained_context;
    backend *device;
    backend *host;           /* the CPU, for the layers that `device` does not take; NULL if that is the CPU itself */
    size_t other_host_bytes; /* the vocabulary and whatever else the caller holds */
    size_t host_bytes_per_token; /* of the context, likewise */
    int device_layers;           /* negative for none */
    int context, batch_rows;
    int least_rows;    /* in a batch, whatever else is wished */
    int sequences;     /* at least 1 */
    int verified_rows; /* that give logits in a step with drafts */
    bool all_logits;
    bool quiet; /* logs nothing */

    /* Where `whole` is one device's share of a model. */
    bool is_share;
    int first_layer;
    size_t gpu_free_bytes, host_free_bytes; /* its parts of what is free */
} placement_wish;

/* All that a placement decides. The rest of it follows from this and the wish. */
typedef struct placement_choice {
    int device_layers, context;
    int batch_rows;              /* 0 for the device's best */
    bool gpu_tiers, cpu_tiers;   /* whether the stage on each keeps its experts in tiers */
    size_t gpu_bytes, ram_bytes; /* for those experts. Each stage gets its least, and no more than it can use */
} placement_choice;

/* A run of steps on one device. */
typedef struct stage {
    backend *device;
    const plan *steps;
    int first_step;        /* in the whole plan */
    program_limits limits; /* with tiers, `experts` is for the caller to fill */
    size_t ram_bytes;      /* the budget of its tiers */
    int lane;              /* the number of its share */
    int remote_rank;       /* 0 if it runs here. Else `device` only describes, and measures its bandwidth */
} stage;

typedef struct placement {
    const plan *whole;
    placement_choice choice;
    stage stages[MAX_STAGES]; /* as llama.cpp, the host has the first layers and the device the last */
    int stage_count;
    int context, device_layers, gpu_layers;
    bool streams_experts;         /* each wide step moves a good part of them */
    program_limits limits;        /* what the stages have in common */
    hearth_memory uses[MAX_USES]; /* this rank's devices, then its host */
    int use_count;
    arena memory; /* of the parts of the plan */
} placement;

/* Fills a zeroed placement with the best that fits, and logs where that is less than was wished. If nothing fits it
 * is the nearest miss. Borrows the plans and the backends. Free it also after a failure. */
bool placement_choose(const placement_wish *wish, placement *chosen, error *err);

/* What placement_choose logs; the part of it that is about the context. */
void placement_report(const placement_wish *wish, const placement *p);
void placement_report_context(const placement_wish *wish, const placement *p);

/* Whether more devices would spare it nothing: it fits, and no layer or expert has left the device unasked. */
bool placement_is_content(const placement_wish *wish, const placement *p);

/* The context that the layers are fitted with. */
int placement_least_context(const placement_wish *wish);

/* Replaces `p` with what a choice comes to, whether or not it fits. */
bool placement_arrange(const placement_wish *wish, placement_choice choice, placement *p, error *err);
void placement_free(placement *p);

/* False if memory is short, with a message that says where and by how much. */
bool placement_fits(const placement *p, error *err);

/* The sizes of the experts that are in tiers, summed over the stages; with `gpu_only`, of a GPU's. */
expert_sizes placement_tiered(const placement *p, bool gpu_only);

/* The layers that the wish leaves to the device, if all of them fit. */
int placement_layers_asked(const placement_wish *wish);

/* The host memory for the whole plan's inputs in the largest run. */
size_t placement_input_bytes(const placement *p);

static inline int placement_lanes(const placement *p)
{
    return p->stages[p->stage_count - 1].lane + 1;
}

/* The public form of a device's description. */
hearth_device placement_describe_device(const device_info *device);
