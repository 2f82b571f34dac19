/* Phi-3, Phi-3.5 and Phi-4: fused matrices, and in some a window or long RoPE. */
#include "model/families.h"

void phi3_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});
    a.window = attention_window(l);

    value x = layer_embed(l, 1);
    while (loader_next_layer(l)) {
        x = layer_attention(l, x, &a);
        feed_forward f = feed_forward_residual(l, x, "ffn_norm.weight");
        f.fused = true;
        x = layer_dense(l, &f);
    }
    layer_head(l, x, &(head_args){0});
}
