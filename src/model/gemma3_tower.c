/* Gemma 3's eyes: SigLIP on the image stretched to a square, then the mean of each group of patches. */
#include "base/log.h"
#include "model/siglip.h"
#include "model/tower_families.h"

#include <math.h>

static token_grid fit_square(const tower *t, int width, int height)
{
    (void)width, (void)height;
    int side = (int)sqrt(t->most_tokens);
    return (token_grid){side, side};
}

/* It is stored with a line for each input. */
static const weight *load_projection(patch_stack *s)
{
    const char *name = "mm.input_projection.weight";
    size_t inputs = (size_t)s->width, outputs = (size_t)patch_tensor_size(s, name, 0);
    const weight *stored = load_table(s->l, name, (int)outputs, (int)inputs);
    float *values;
    const weight *turned = patch_new_floats(s, name, (int)inputs, (int)outputs, &values);
    float *line = values ? loader_alloc(s->l, outputs, sizeof *line) : NULL;
    for (size_t input = 0; line && input < inputs; input++) {
        quant_describe(stored->type)->decode(weight_line(stored, 0, (int)input), line, outputs);
        for (size_t output = 0; output < outputs; output++)
            values[output * inputs + input] = line[output];
    }
    return turned;
}

value gemma3_tower_build(loader *l, const tower_options *options, tower *t)
{
    patch_stack s = tower_read_stack(l, t);
    siglip encoder = {load_count(l, "vision.attention.head_count", MAX_HEADS), s.epsilon};
    value x = siglip_build(l, &encoder);
    t->group = load_count_or(l, "vision.projector.scale_factor", 4, MAX_GROUP);
    if (!t->group || encoder.side % t->group)
        plan_fail(l->plan, HEARTH_INVALID, "%d patches along a side make no groups of %d", encoder.side, t->group);
    if (encoder.patch != t->patch || encoder.layers != load_count(l, "vision.block_count", MAX_LAYERS))
        plan_fail(l->plan, HEARTH_INVALID, "its keys do not fit its tensors, which have %d layers and patches of %d",
                  encoder.layers, encoder.patch);
    int side = encoder.side / MAX(t->group, 1);
    t->most_tokens = side * side;
    t->opening = "\n\n<start_of_image>";
    t->closing = "<end_of_image>\n\n";
    t->filter = RESIZE_BILINEAR;
    t->sees_ahead = true;
    t->fit = fit_square;
    if (!options->shapes_only && (options->least_tokens || options->most_tokens))
        log_line(LOG_NOTICE, "limits on an image's tokens have no effect: Gemma 3 always takes %d", t->most_tokens);

    project_step project = {.in = plan_pool(l->plan, x, tower_rows(t, 1), true)};
    project.norm = (norm){s.epsilon, load_floats(l, "mm.soft_emb_norm.weight", s.width, 1)};
    project.w[0] = load_projection(&s);
    return plan_project(l->plan, &project);
}
