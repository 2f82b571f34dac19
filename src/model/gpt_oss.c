/* gpt-oss: attention sinks, a window on every other layer, and experts with biases and a clamped GLU. */
#include "model/families.h"

void gpt_oss_build(loader *l)
{
    attention a = attention_load(l, (rope_style){.smooth_ramp = true});

    value x = layer_embed(l, 1);
    while (loader_next_layer(l)) {
        a.window = attention_slides(l, 2) ? attention_window(l) : 0;
        attend_step attend = attention_prepare(l, x, &a);
        attend.sinks = load_floats(l, "attn_sinks.weight", a.heads, 1);
        x = layer_output(l, plan_attend(l->plan, &attend), "attn_output", 1, x);

        feed_forward f = feed_forward_residual(l, x, "post_attention_norm.weight");
        f.glu = GLU_CLAMPED;
        x = layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
    }
    layer_head(l, x, &(head_args){0});
}
