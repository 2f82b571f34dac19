/* Granite, dense or with experts: Llama with a multiplier on embeddings, scores, updates and logits. */
#include "model/families.h"

void granite_build(loader *l)
{
    attention a = attention_load(l, (rope_style){.adjacent = true});
    a.output_scale = load_number(l, "residual_scale", 1);
    if (!load_flag(l, "rope.scaling.finetuned", true)) /* how these files say that they have no positions */
        a.rope = (rope){0};

    value x = layer_embed(l, load_number(l, "embedding_scale", 1));
    while (loader_next_layer(l)) {
        x = layer_attention(l, x, &a);
        feed_forward f = feed_forward_residual(l, x, "ffn_norm.weight");
        f.scale = a.output_scale;
        x = layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
    }
    layer_head(l, x, &(head_args){.scale = 1 / load_number(l, "logit_scale", 1)});
}
