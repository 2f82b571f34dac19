/* DeepSeek V2 and V3, and those built like them (Kimi K2, GLM-4.7-Flash): latent attention, and mostly experts. */
#include "model/families.h"
#include "model/latent.h"

static latent_attention turned_attention_load(loader *l)
{
    latent_attention a = latent_attention_load(l, true);

    /* YaRN's magnitude goes on whole scores here, not on the turned part alone. */
    float growth = load_number(l, "rope.scaling.yarn_log_multiplier", 0);
    float magnitude = 1 + growth * rope_yarn_log(l);
    a.scale *= magnitude * magnitude;
    a.rope = rope_load(l, &(rope_style){.adjacent = true, .damping = growth != 0 ? 0.1f : 0});
    a.rope.offset = a.rank;
    if (load_number(l, "attention.temperature_scale", 0) != 0)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "attention that is scaled by position is not supported");
    return a;
}

static value layer(loader *l, value x, const latent_attention *a, const cache *cells)
{
    latent_layer latent = latent_prepare(l, x, a, cells);
    x = latent_output(l, &latent, plan_attend(l->plan, &latent.attend), x);
    feed_forward f = feed_forward_residual(l, x, "ffn_norm.weight");
    /* Early GLM-4.7-Flash files do not name their score. Only sigmoid routers have this bias. */
    return layer_feed_forward(l, &f, loader_has(l, "exp_probs_b.bias") ? SCORE_SIGMOID : SCORE_SOFTMAX, false);
}

void deepseek2_build(loader *l)
{
    latent_attention a = turned_attention_load(l);

    value embedding = layer_embed(l, 1), x = embedding;
    while (loader_next_layer(l))
        x = layer(l, x, &a, latent_cache(l, &a));
    layer_head(l, x, &(head_args){0});

    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    const cache *cells = latent_cache(l, &a);
    latent_store(l, block.in, &a, cells);
    mtp_finish(l, &block, layer(l, mtp_begin_drafts(l, &block), &a, cells));
}
