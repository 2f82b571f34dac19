/* Latent attention. The cache holds one short latent vector for each token. It is never expanded into keys and values:
 * queries are taken into its space, and results out. */
#pragma once

#include "model/layers.h"

typedef struct latent_attention {
    int heads;
    int query_rank;  /* 0 if queries take one matrix, not two */
    int rank;        /* of the latent vector */
    int plain_size;  /* the part of a head's query that RoPE leaves alone */
    int turned_size; /* the rest, whose key all heads share */
    int value_size;
    rope rope;
    float scale;
} latent_attention;

/* What the keys say, with no RoPE. Only if it `turns` has a head a turned part, and the caller then sets `rope`. */
latent_attention latent_attention_load(loader *l, bool turns);

const cache *latent_cache(loader *l, const latent_attention *a);

/* One layer, up to the step that attends. */
typedef struct latent_layer {
    attend_step attend;
    project_step short_query; /* no matrices: only the input and the norm of the queries' second one, if any */
    const weight *out_of_latent;
} latent_layer;

/* Projects the normed `x`. */
latent_layer latent_prepare(loader *l, value x, const latent_attention *a, const cache *cells);

/* `add` plus the layer's output, from the result of the step that attends. */
value latent_output(loader *l, const latent_layer *layer, value seen, value add);

/* Only stores the latent vector of the normed `x`. */
void latent_store(loader *l, value x, const latent_attention *a, const cache *cells);
