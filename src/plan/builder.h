/* Builds a plan. Shapes come from files, so each call checks them and names the weight that does not fit.
 * The builder keeps the first error and later calls do nothing, so the caller checks once, at plan_finish. */
#pragma once

#include "plan/plan.h"

typedef struct plan_builder plan_builder;

/* The builder, its caches and the plan live in `memory`. Weights are borrowed. Errors go to `err`. */
plan_builder *plan_begin(arena *memory, error *err);
const plan *plan_finish(plan_builder *b);

/* Records a failure that the caller found, unless there already is one. */
PRINTF_LIKE(3) void plan_fail(plan_builder *b, hearth_status status, const char *format, ...);
bool plan_failed(const plan_builder *b);

/* The steps that follow belong to this layer. */
void plan_layer(plan_builder *b, int layer);

/* Whether `v` has only the wanted rows. */
bool plan_is_gathered(const plan_builder *b, value v);

/* Gives the latest input at least `width` columns, and returns all of it. Earlier steps keep their columns. */
value plan_widen_input(plan_builder *b, int width);

value plan_input(plan_builder *b, int width);
void plan_output(plan_builder *b, value whole);
value plan_slice(plan_builder *b, value v, int offset, int width);
const cache *plan_cache(plan_builder *b, const cache *description);

/* The steps between these two are the draft steps. They come after the plan's only output has been named, and may
 * write each cache once more. The last one projects by one matrix, and its `logits` then are that output. */
void plan_begin_drafts(plan_builder *b);
void plan_end_drafts(plan_builder *b, value logits);

/* The steps and inputs that follow belong to a new phase. */
void plan_next_phase(plan_builder *b);

value plan_embed(plan_builder *b, const embed_step *args);
value plan_project(plan_builder *b, const project_step *args);
value plan_combine(plan_builder *b, const combine_step *args);
value plan_adjust(plan_builder *b, const adjust_step *args);
value plan_gather(plan_builder *b, value in);
value plan_pool(plan_builder *b, value in, int rows, bool mean); /* a gather with `pooled` */
value plan_route(plan_builder *b, const route_step *args);
value plan_experts(plan_builder *b, const experts_step *args);
value plan_attend(plan_builder *b, const attend_step *args);
value plan_delta(plan_builder *b, const delta_step *args);
value plan_short_conv(plan_builder *b, const short_conv_step *args);
value plan_join(plan_builder *b, const join_step *args);
value plan_merge(plan_builder *b, const merge_step *args);
value plan_spread(plan_builder *b, const spread_step *args);
value plan_lookup(plan_builder *b, const lookup_step *args);
value plan_inject(plan_builder *b, const inject_step *args);
value plan_compress(plan_builder *b, const compress_step *args);
value plan_select(plan_builder *b, const select_step *args);
value plan_sparse_attend(plan_builder *b, const sparse_attend_step *args);
