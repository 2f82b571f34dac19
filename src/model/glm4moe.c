/* GLM-4.5 to 4.7: half of each head turns, and a sigmoid router picks experts beside a shared one. */
#include "model/families.h"

static value layer(loader *l, value x, attention *a)
{
    a->head_norms = loader_has(l, "attn_q_norm.weight");
    feed_forward f = feed_forward_residual(l, layer_attention(l, x, a), "post_attention_norm.weight");
    return layer_feed_forward(l, &f, SCORE_SIGMOID, false);
}

void glm4moe_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});

    value embedding = layer_embed(l, 1), x = embedding;
    while (loader_next_layer(l))
        x = layer(l, x, &a);
    layer_head(l, x, &(head_args){0});

    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    a.head_norms = loader_has(l, "attn_q_norm.weight");
    a.cache = attention_store(l, block.in, &a);
    mtp_finish(l, &block, layer(l, mtp_begin_drafts(l, &block), &a));
}
