/* Steps whose weights adapters may change. Where none does, and in an MTP block, each is the plain step.
 *
 * Otherwise the plain step stays as it is, and three more add the update: every A of the step, stacked into one
 * matrix; a product with the scales, which are the plan's input; and every B, as one matrix of blocks. */
#pragma once

#include "model/loader.h"

/* Call after loader_begin. Fails if an adapter is for another architecture. */
void adapted_begin(loader *l);

/* Fails if an adapter has a tensor that was not applied and could change the output. */
void adapted_finish(loader *l);

/* Whether an adapter changes `w`, which may be NULL. */
bool adapted_has(const loader *l, const weight *w);

/* Declares that the model does not use the tensor of this name, so that adapters need not change it. */
void adapted_skip(loader *l, const char *name);

value adapted_embed(loader *l, const embed_step *args);

/* For whole, plain matrices. A step with a GLU has no soft cap and no `add`. */
value adapted_project(loader *l, const project_step *args);

/* The GLU of `both`, whose first half is the gate. */
value adapted_glu(loader *l, value both, glu kind, float scale);

/* `args->add` plus what the step's shared expert gives, in steps of its own, since `experts` takes no updates. */
value adapted_shared_expert(loader *l, const experts_step *args);
