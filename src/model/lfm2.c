/* LFM2, dense or with experts: most layers mix tokens with a short gated convolution, the rest attend. */
#include "model/families.h"

static value convolution_layer(loader *l, value x)
{
    int taps = load_count(l, "shortconv.l_cache", MAX_TAPS);
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "shortconv.in_proj", 3 * x.width);

    short_conv_step args = {.in = adapted_project(l, &project)};
    args.taps = load_floats(l, "shortconv.conv.weight", taps, x.width);
    args.ring = plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = x.width, .taps = taps});
    return layer_output(l, plan_short_conv(l->plan, &args), "shortconv.out_proj", 1, x);
}

void lfm2_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});
    a.window = attention_window(l);
    a.head_norms = true;

    value x = layer_embed(l, 1);
    while (loader_next_layer(l)) {
        a.cache_heads = load_count_or(l, "attention.head_count_kv", 0, a.heads);
        x = a.cache_heads ? layer_attention(l, x, &a) : convolution_layer(l, x);
        feed_forward f = feed_forward_residual(l, x, "ffn_norm.weight");
        x = layer_feed_forward(l, &f, SCORE_SIGMOID, true);
    }
    layer_head(l, x, &(head_args){.norm = "token_embd_norm.weight"});
}
