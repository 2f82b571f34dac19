/* Qwen3.5's eyes. The image keeps about its own size. Plain layers with RoPE along both axes follow a learnt square of
 * places that is stretched over it, and two matrices merge each group of patches. */
#include "model/tower_families.h"

#include <math.h>

enum {
    LEAST_TOKENS = 64,  /* as the published processors, which an mmproj file does not tell of */
    MOST_TOKENS = 2048, /* a screen of 1920 by 1080 stays whole. They allow 16,384, which takes gigabytes of buffers */
};

static token_grid fit_own_size(const tower *t, int width, int height)
{
    double side = t->patch * t->group, pixels = (double)width * height;
    double columns = nearbyint(width / side), lines = nearbyint(height / side);
    if (columns * lines * side * side > t->most_pixels) {
        double shrink = sqrt(pixels / t->most_pixels);
        columns = floor(width / shrink / side), lines = floor(height / shrink / side);
    } else if (columns * lines * side * side < t->least_pixels) {
        double grow = sqrt(t->least_pixels / pixels);
        columns = ceil(width * grow / side), lines = ceil(height * grow / side);
    }
    return (token_grid){(int)fmin(fmax(columns, 1), t->most_tokens), (int)fmin(fmax(lines, 1), t->most_tokens)};
}

/* Bilinear, with the corners of the square on those of the image. */
static void add_place(const tower *t, token_grid patches, int column, int line, float *sum, float *room)
{
    int side = (int)sqrt(t->places->outputs);
    double x = (double)column * (side - 1) / MAX(patches.columns - 1, 1);
    double y = (double)line * (side - 1) / MAX(patches.lines - 1, 1);
    for (int j = (int)y; j <= MIN((int)y + 1, side - 1); j++)
        for (int i = (int)x; i <= MIN((int)x + 1, side - 1); i++)
            tower_add_place(t, j * side + i, (float)((1 - fabs(x - i)) * (1 - fabs(y - j))), sum, room);
}

static void read_limits(loader *l, const tower_options *options, tower *t)
{
    double area = (double)tower_rows(t, t->patch * t->patch);
    double least = load_number(l, "vision.image_min_pixels", (float)(LEAST_TOKENS * area));
    double most = fmin(load_number(l, "vision.image_max_pixels", INFINITY), MOST_TOKENS * area);
    t->most_pixels =
        options->most_tokens ? options->most_tokens * area : fmax(most, MAX(options->least_tokens, 1) * area);
    t->least_pixels = fmin(options->least_tokens ? options->least_tokens * area : least, t->most_pixels);
    t->most_tokens = (int)(t->most_pixels / area);
}

value qwen35_tower_build(loader *l, const tower_options *options, tower *t)
{
    patch_stack s = tower_read_stack(l, t);
    t->group = load_key(l, "vision.spatial_merge_size") ? load_count(l, "vision.spatial_merge_size", MAX_GROUP) : 2;
    t->opening = "<|vision_start|>";
    t->closing = "<|vision_end|>";
    t->filter = RESIZE_BICUBIC;
    t->keeps_grid = true;
    t->fit = fit_own_size;
    t->add_place = add_place;
    t->places = load_table(l, "v.position_embd.weight", s.width, ANY_SIZE);
    read_limits(l, options, t);

    s.heads = load_count(l, "vision.attention.head_count", MAX_HEADS);
    s.head_size = s.width / s.heads;
    patch_begin_attention(&s, s.heads);
    patch_turn_by_grid(&s, load_number(l, "vision.rope.freq_base", 10000));
    int layers = load_count(l, "vision.block_count", MAX_LAYERS);
    value pixels = plan_input(l->plan, padding_for_inputs(PATCH_CHANNELS * t->patch * t->patch).padded);
    value x = patch_embed(&s, pixels, t->patch, plan_input(l->plan, s.width));
    while (patch_next_layer(&s, layers))
        x = patch_plain_layer(&s, x);

    x = plan_pool(l->plan, patch_layer_norm(&s, x, "v.post_ln"), tower_rows(t, 1), false);
    padding merged = padding_none(tower_rows(t, s.width));
    x = patch_project(&s, x, "mm.0", merged, merged, (value){0});
    x = plan_adjust(l->plan, &(adjust_step){.in = x, .curve = CURVE_GELU_ERF});
    return patch_project(&s, x, "mm.2", merged, padding_none(patch_tensor_size(&s, "mm.2.weight", 1)), (value){0});
}
