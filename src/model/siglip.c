#include "model/siglip.h"

#include "model/patch_layers.h"

#include <math.h>
#include <string.h>

static int count_layers(patch_stack s)
{
    s.layer = 0;
    while (s.layer < MAX_LAYERS && loader_has(s.l, patch_name_of(&s, "ln1", ".weight").text))
        s.layer++;
    return MAX(s.layer, 1);
}

value siglip_build(loader *l, siglip *tower)
{
    patch_stack s = {l, .heads = tower->heads, .epsilon = tower->epsilon, tower->makes_halves, .layer = -1};
    s.has_wide_cache = tower->has_wide_cache;
    tower->width = s.width = patch_tensor_size(&s, "v.position_embd.weight", 0);
    tower->side = (int)sqrt(patch_tensor_size(&s, "v.position_embd.weight", 1));
    tower->patch = MIN(patch_tensor_size(&s, "v.patch_embd.weight", 0), MAX_PATCH_SIDE);
    tower->input_width = padding_for_inputs(PATCH_CHANNELS * tower->patch * tower->patch).padded;
    tower->layers = count_layers(s);
    const weight *places = load_table(l, "v.position_embd.weight", s.width, tower->side * tower->side);
    s.head_size = s.width / s.heads;
    patch_begin_attention(&s, s.heads);

    value pixels = plan_input(l->plan, tower->input_width);
    value x = patch_embed(&s, pixels, tower->patch, plan_embed(l->plan, &(embed_step){.table = places}));
    while (patch_next_layer(&s, tower->layers))
        x = patch_plain_layer(&s, x);
    return patch_layer_norm(&s, x, "v.post_ln");
}

void siglip_patches(const siglip *tower, const float *rgb, float *rows)
{
    size_t patch = (size_t)tower->patch, side = (size_t)tower->side, width = (size_t)tower->input_width;
    memset(rows, 0, side * side * width * sizeof *rows);
    for (size_t y = 0; y < side * patch; y++) {
        for (size_t column = 0; column < side; column++) {
            float *to = rows + (y / patch * side + column) * width + y % patch * patch;
            for (size_t x = 0; x < patch; x++)
                for (size_t channel = 0; channel < PATCH_CHANNELS; channel++)
                    to[channel * patch * patch + x] = *rgb++ / 127.5f - 1;
        }
    }
}
