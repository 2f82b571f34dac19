/* The pieces that families share. Each loads its own weights, under their usual names, with any biases that the
 * file has. A `stem` is a tensor's name without ".weight". */
#pragma once

#include "model/adapted.h"
#include "model/rope.h"

/* Adds a matrix and its bias to a projection whose `in` is set. */
void project_add_matrix(loader *l, project_step *args, const char *stem, int outputs);

/* The embedding of each row's token. Sets the model's vocabulary. */
value layer_embed(loader *l, float scale);

/* add + scale * matrix * in, at the model's width. */
value layer_output(loader *l, value in, const char *stem, float scale, value add);

/* Each of `groups` equal runs of `in` by its own matrix, side by side. The matrices may be a trellis. */
value layer_groups(loader *l, value in, const char *name, int groups, int outputs);

/* scale * (x + norm(update)) */
value layer_add_normed(loader *l, value x, value update, const char *norm_name, float scale);

typedef struct head_args {
    const char *norm; /* NULL for "output_norm.weight" */
    float scale, soft_cap;
    bool has_no_norm;
} head_args;

/* Makes the logits of the wanted rows the plan's output; `x` may be gathered already. Without an output matrix, the
 * embedding serves. A headless model stops after the norm. */
void layer_head(loader *l, value x, const head_args *head);

/* ---- Attention ---- */

typedef struct attention {
    int heads, cache_heads, head_size;
    int window;
    rope rope;
    float scale;
    bool gated;       /* as in attend_step */
    bool head_norms;  /* on queries and keys */
    bool has_no_norm; /* on its input */
    float output_scale;
    bool sees_ahead; /* these two as in attend_step */
    const weight *rope_axes;
    const cache *cache; /* NULL for a new one in each layer */
} attention;

/* What the keys say, with no window. Call once, before the layers. */
attention attention_load(loader *l, rope_style style);

/* The file's window; 0 if it has none or the context fits in it. */
int attention_window(loader *l);

/* Whether this layer has the window. Unless the file lists them, all have but the last of every `period`. */
bool attention_slides(loader *l, int period);

const cache *attention_cache(loader *l, const attention *a);

/* Projects the normed `x`, and returns the step that would attend to it. */
attend_step attention_prepare(loader *l, value x, const attention *a);

/* Only stores the keys and values of the normed `x`. Returns the cache. */
const cache *attention_store(loader *l, value x, const attention *a);

/* x + attention(norm(x)) */
value layer_attention(loader *l, value x, const attention *a);

/* ---- Feed-forward ---- */

/* add + scale * ffn(norm(in)) */
typedef struct feed_forward {
    value in;
    norm norm;
    glu glu;
    bool fused; /* of a dense one: ffn_up holds the gate and then the up matrix */
    float scale;
    value add;
} feed_forward;

/* The usual one: x + ffn(norm(x)), with SiLU. */
feed_forward feed_forward_residual(loader *l, value x, const char *norm_name);

/* SiLU, with both factors capped if the file says so for this layer. */
glu feed_forward_capped_glu(loader *l);

value layer_dense(loader *l, const feed_forward *f);

/* The router and the keys about it. `score` and `renormalize` hold where the file is silent. */
route_step routing_load(loader *l, const feed_forward *f, route_score score, bool renormalize);

/* Routed experts, and the shared one if there is one. */
value layer_experts(loader *l, const feed_forward *f, const route_step *routing);

/* layer_dense in a model without experts and in its leading dense layers; else layer_experts. */
value layer_feed_forward(loader *l, const feed_forward *f, route_score score, bool renormalize);

/* ---- Whole models ---- */

/* Layers of attention and feed-forward, each after its norm, between an embedding and a head. */
void layers_plain_decoder(loader *l, const attention *a);
