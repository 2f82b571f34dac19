/* Launches the products of EXL3 weights: kernels/trellis_args.h has the method. Their inputs are always floats. */
#pragma once

#include "backend/gpu/kernels/trellis_args.h"
#include "backend/gpu/tiers.h"

static inline bool is_trellis(const weight *w)
{
    return w && quant_is_trellis(w->type);
}

bool has_trellis(const project_step *p);

/* The other matrices may be of any types. If `most_outputs` is not 0, those after it may be left out. */
void launch_trellis_project(launcher *l, const project_step *p, gpu_target out, int most_outputs);

void launch_trellis_product(launcher *l, gpu_floats in, const weight *w, gpu_target out);

/* For a shared expert beside routed ones of other types: its part of the step's result, with the residual. */
gpu_floats launch_trellis_shared(launcher *l, const experts_step *e, gpu_floats logit);

/* An experts step whose router has run. */
typedef struct trellis_mixture {
    const experts_step *step;
    gpu_routing routing;
    gpu_floats shared; /* the shared expert's result, if it is of other types */
    gpu_floats shared_logit;
    gpu_target out;
    const tier_layer *streamed; /* or NULL */
} trellis_mixture;

/* Else the routing must come with routes. */
bool trellis_chooses_experts(const launcher *l, const experts_step *e, const gpu_routing *routing);
void launch_trellis_experts(launcher *l, const trellis_mixture *m);
