/* Gemma 3: a norm on both sides of each block, and a window on five layers in six. */
#include "model/families.h"

#include <math.h>

enum { LAYERS_OF_27B = 62 };

void gemma3_build(loader *l)
{
    attention global = attention_load(l, (rope_style){0});
    global.head_norms = true;
    global.sees_ahead = l->options->takes_images;
    if (l->model->layers == LAYERS_OF_27B) /* its files do not say that it scales scores differently */
        global.scale = load_number(l, "attention.scale", sqrtf((float)global.heads / (float)l->model->width));
    attention local = global;
    local.window = attention_window(l);
    local.rope = rope_load_windowed(l, local.head_size);
    bool has_local = load_count_or(l, "attention.sliding_window", 0, MAX_CONTEXT) > 0;

    value x = layer_embed(l, sqrtf((float)l->model->width));
    while (loader_next_layer(l)) {
        attend_step attend = attention_prepare(l, x, has_local && attention_slides(l, 6) ? &local : &global);
        value seen = layer_output(l, plan_attend(l->plan, &attend), "attn_output", 1, (value){0});
        x = layer_add_normed(l, x, seen, "post_attention_norm.weight", 1);

        feed_forward f = {.in = x, .norm = load_norm(l, "ffn_norm.weight", x.width), .glu = GLU_GELU};
        x = layer_add_normed(l, x, layer_dense(l, &f), "post_ffw_norm.weight", 1);
    }
    layer_head(l, x, &(head_args){.soft_cap = load_number(l, "final_logit_softcapping", 0)});
}
