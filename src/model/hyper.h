/* Hyper-connections with Sinkhorn's mixing: several residual streams, which each block reads through one learned blend
 * and writes through another.
 *
 *     hyper_streams s = hyper_begin(l, embedding);
 *     ... in each layer ...
 *         hyper_leave(l, &s, attention(l, hyper_enter(l, &s, "hc_attn")));
 *         hyper_leave(l, &s, feed_forward(l, hyper_enter(l, &s, "hc_ffn")));
 *     layer_head(l, hyper_end(l, &s, "output_hc"), ...);
 *
 * A block norms its own input, and adds no residual. A `site` starts the names of three tensors: SITE_fn, SITE_base
 * and SITE_scale. */
#pragma once

#include "model/layers.h"

typedef struct hyper_streams {
    value all; /* side by side */
    int count, rounds;
    stream_mix mix; /* of the block that was entered last */
} hyper_streams;

/* Reads the keys. Every stream starts as `x`. */
hyper_streams hyper_begin(loader *l, value x);

/* The input of a block. */
value hyper_enter(loader *l, hyper_streams *s, const char *site);

/* Mixes the streams, and adds the block's output to them. */
void hyper_leave(loader *l, hyper_streams *s, value update);

/* One stream, of the wanted rows: the blend that `site` gives. */
value hyper_end(loader *l, const hyper_streams *s, const char *site);
