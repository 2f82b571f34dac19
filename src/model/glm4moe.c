/* GLM-4.5 to 4.7: half of each head turns, and a sigmoid router picks experts beside a shared one. */
#include "model/families.h"

void glm4moe_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});

    value x = layer_embed(l, 1);
    while (loader_next_layer(l)) {
        a.head_norms = loader_has(l, "attn_q_norm.weight");
        x = layer_attention(l, x, &a);
        feed_forward f = feed_forward_residual(l, x, "post_attention_norm.weight");
        x = layer_feed_forward(l, &f, SCORE_SIGMOID, false);
    }
    layer_head(l, x, &(head_args){0});
}
