/* Qwen3.5 and later, dense or with experts: three layers in four are a gated delta net, the fourth attends. */
#include "model/delta_net.h"
#include "model/families.h"

static value delta_layer(loader *l, value x)
{
    delta_step args = delta_net_prepare(l, x, load_norm(l, "attn_norm.weight", x.width));
    return layer_output(l, plan_delta(l->plan, &args), "ssm_out", 1, x);
}

static value feed_forward_layer(loader *l, value x)
{
    feed_forward f = feed_forward_residual(l, x, "post_attention_norm.weight");
    return layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
}

void qwen35_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});
    a.gated = a.head_norms = true;
    if (l->options->takes_images)
        a.rope_axes = rope_load_axes(l, &a.rope);

    value embedding = layer_embed(l, 1), x = embedding;
    while (loader_next_layer(l))
        x = feed_forward_layer(l, delta_net_is_here(l) ? delta_layer(l, x) : layer_attention(l, x, &a));
    layer_head(l, x, &(head_args){0});

    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    a.cache = attention_store(l, block.in, &a);
    mtp_finish(l, &block, feed_forward_layer(l, layer_attention(l, mtp_begin_drafts(l, &block), &a)));
}
