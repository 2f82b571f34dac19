/* Gemma 4's eyes. The image keeps its shape and is scaled to fill a budget of tokens. The layers are like those of the
 * text model, with RoPE along both axes; the E models clip what goes into each matrix and what comes out.
 * The 12B has no layers: it projects large patches straight into the text. */
#include "model/tower_families.h"

#include <math.h>

enum { USUAL_TOKENS = 280 };

static token_grid fit_budget(const tower *t, int width, int height)
{
    double side = t->patch * t->group, factor = sqrt(t->most_tokens * side * side / ((double)width * height));
    token_grid grid = {(int)(factor * width / side), (int)(factor * height / side)};
    if (!grid.lines)
        grid = (token_grid){MAX(width / height, 1), 1};
    else if (!grid.columns)
        grid = (token_grid){1, MAX(height / width, 1)};
    int longest = MIN(t->most_tokens, t->places->outputs / 2 / t->group);
    return (token_grid){MIN(grid.columns, longest), MIN(grid.lines, longest)};
}

/* The table has the columns' lines, and then as many for the lines. */
static void add_place(const tower *t, token_grid patches, int column, int line, float *sum, float *room)
{
    (void)patches;
    tower_add_place(t, column, 1, sum, room);
    tower_add_place(t, t->places->outputs / 2 + line, 1, sum, room);
}

static patch_stack begin(loader *l, const tower_options *options, tower *t)
{
    patch_stack s = tower_read_stack(l, t);
    t->group =
        load_key(l, "vision.projector.scale_factor") ? load_count(l, "vision.projector.scale_factor", MAX_GROUP) : 3;
    t->most_tokens = options->most_tokens                 ? options->most_tokens
                     : load_key(l, "vision.image_tokens") ? load_count(l, "vision.image_tokens", MAX_IMAGE_TOKENS)
                                                          : USUAL_TOKENS;
    t->most_tokens = MAX(t->most_tokens, options->least_tokens);
    t->opening = "<|image>";
    t->closing = "<image|>";
    t->filter = RESIZE_BICUBIC;
    /* An mmproj file does not say. Of the published models, just those with per-layer embeddings are causal. */
    t->sees_ahead = !load_flag(l, "vision.causal_in_text", options->text->has_layer_embeddings);
    t->columns_first = true;
    t->fit = fit_budget;
    t->add_place = add_place;
    int positions = MAX(patch_tensor_size(&s, "v.position_embd.weight", 1), t->group);
    t->places = load_flat(l, "v.position_embd.weight", s.width, 2 * positions);
    return s;
}

static value project_to_text(patch_stack *s, value x)
{
    project_step args = {.in = x, .norm = {s->epsilon}};
    args.w[0] = load_matrix(s->l, "mm.input_projection.weight", s->width, ANY_SIZE);
    return plan_project(s->l->plan, &args);
}

/* ---- Layers ---- */

static float load_limit(patch_stack *s, const char *stem, const char *ending, float none)
{
    const weight *stored = load_optional_floats(s->l, patch_name_of(s, stem, ending).text, 1, 1);
    return stored && stored->data ? *(const float *)stored->data : none;
}

static value clip(patch_stack *s, value in, norm before, const char *stem, const char *least, const char *most)
{
    adjust_step args = {.in = in, .epsilon = before.epsilon, .gain = before.gain, .clamps = true};
    args.least = load_limit(s, stem, least, -INFINITY);
    args.most = load_limit(s, stem, most, INFINITY);
    if (!(args.least <= args.most))
        plan_fail(s->l->plan, HEARTH_INVALID, "tensor %s is %g, and its minimum %g", patch_name_of(s, stem, most).text,
                  args.most, args.least);
    return plan_adjust(s->l->plan, &args);
}

static bool is_clipped(patch_stack *s)
{
    return loader_has(s->l, patch_name_of(s, "attn_q", ".input_max").text);
}

typedef struct matrix {
    const char *stem;
    padding outputs;
} matrix;

/* Fills `out` with each matrix times the normed `in`. */
static void project_each(patch_stack *s, value in, norm before, padding inputs, const matrix *each, int count,
                         value *out)
{
    if (is_clipped(s)) {
        for (int i = 0; i < count; i++) {
            value clipped = clip(s, in, before, each[i].stem, ".input_min", ".input_max");
            value product = patch_project(s, clipped, each[i].stem, inputs, each[i].outputs, (value){0});
            out[i] = clip(s, product, (norm){0}, each[i].stem, ".output_min", ".output_max");
        }
        return;
    }
    project_step args = {.in = in, .norm = before};
    for (int i = 0; i < count; i++)
        patch_add_matrix(s, &args, each[i].stem, inputs, each[i].outputs);
    value all = plan_project(s->l->plan, &args);
    for (int i = 0, offset = 0; i < count; offset += out[i++].width)
        out[i] = plan_slice(s->l->plan, all, offset, each[i].outputs.runs * each[i].outputs.padded);
}

static norm norm_of(patch_stack *s, const char *stem, int width)
{
    return (norm){s->epsilon, load_floats(s->l, patch_name_of(s, stem, ".weight").text, width, 1)};
}

static value add_normed(patch_stack *s, value x, value in, padding inputs, const char *stem, const char *norm_stem)
{
    combine_step args = {.a = x, .b_norm = norm_of(s, norm_stem, s->width)};
    project_each(s, in, (norm){0}, inputs, &(matrix){stem, padding_none(s->width)}, 1, &args.b);
    return plan_combine(s->l->plan, &args);
}

/* Each half of a head is turned by itself, along one axis. With the middle quarters exchanged in queries and keys
 * alike, that is one RoPE. */
static value attention_block(patch_stack *s, value x, int cache_heads)
{
    padding q = patch_heads(s, s->heads), k = patch_heads(s, cache_heads), gain = padding_none(s->head_size);
    q.swaps_quarters = k.swaps_quarters = gain.swaps_quarters = true;
    const matrix each[] = {{"attn_q", q}, {"attn_k", k}, {"attn_v", patch_heads(s, cache_heads)}};
    value qkv[COUNT_OF(each)];
    project_each(s, x, norm_of(s, "ln1", s->width), padding_none(s->width), each, COUNT_OF(each), qkv);

    attend_step args = s->attend;
    args.q = qkv[0], args.k = qkv[1], args.v = qkv[2];
    args.q_norm = (norm){s->epsilon, patch_pad(s, norm_of(s, "attn_q_norm", gain.size).gain, gain, padding_none(1))};
    args.k_norm = (norm){s->epsilon, patch_pad(s, norm_of(s, "attn_k_norm", gain.size).gain, gain, padding_none(1))};
    return add_normed(s, x, plan_attend(s->l->plan, &args), patch_heads(s, s->heads), "attn_out", "attn_post_norm");
}

static value feed_forward_block(patch_stack *s, value x)
{
    padding whole = padding_none(s->width), hidden = padding_for_inputs(patch_tensor_size(s, "ffn_up.weight", 1));
    norm before = norm_of(s, "ln2", s->width);
    value gated, both[2];
    if (is_clipped(s)) {
        project_each(s, x, before, whole, (matrix[]){{"ffn_gate", hidden}, {"ffn_up", hidden}}, 2, both);
        gated =
            plan_combine(s->l->plan, &(combine_step){.a = both[0], .b = both[1], .multiply = true, .glu = GLU_GELU});
    } else {
        project_step args = {.in = x, .norm = before, .glu = GLU_GELU};
        patch_add_matrix(s, &args, "ffn_gate", whole, hidden);
        patch_add_matrix(s, &args, "ffn_up", whole, hidden);
        gated = plan_project(s->l->plan, &args);
    }
    return add_normed(s, x, gated, hidden, "ffn_down", "ffn_post_norm");
}

/* Returns the heads of the cache. */
static int begin_attention(patch_stack *s)
{
    s->heads = load_count(s->l, "vision.attention.head_count", MAX_HEADS);
    s->head_size = patch_tensor_size(s, "v.blk.0.attn_q_norm.weight", 0);
    int cache_heads = MIN(MAX(patch_tensor_size(s, "v.blk.0.attn_k.weight", 1) / s->head_size, 1), s->heads);
    patch_begin_attention(s, cache_heads);
    patch_turn_by_grid(s, load_number(s->l, "vision.rope.freq_base", 100));
    s->attend.scale = 1;
    float *ones; /* they keep the norm from counting a head's padding */
    s->attend.v_norm = (norm){s->epsilon, patch_new_floats(s, "ones", s->head_size, 1, &ones)};
    for (int i = 0; ones && i < s->head_size; i++)
        ones[i] = 1;
    return cache_heads;
}

/* (x * sqrt(width) - mean) * scale, where the file has those two. */
static value standardize(patch_stack *s, value x)
{
    const weight *mean = load_optional_floats(s->l, "v.std_bias", s->width, 1);
    const weight *scale = mean ? load_floats(s->l, "v.std_scale", s->width, 1) : NULL;
    float *gains, *biases;
    adjust_step args = {.in = x, .gain = patch_new_floats(s, "standard gain", s->width, 1, &gains)};
    args.bias = patch_new_floats(s, "standard bias", s->width, 1, &biases);
    for (int i = 0; biases && i < s->width; i++) {
        float factor = scale ? ((const float *)scale->data)[i] : 1;
        gains[i] = sqrtf((float)s->width) * factor;
        biases[i] = mean ? -((const float *)mean->data)[i] * factor : 0;
    }
    return plan_adjust(s->l->plan, &args);
}

value gemma4_tower_build(loader *l, const tower_options *options, tower *t)
{
    patch_stack s = begin(l, options, t);
    for (int i = 0; i < PATCH_CHANNELS; i++) {
        t->scales[i] *= 2;
        t->offsets[i] = 2 * t->offsets[i] - 1;
    }
    int cache_heads = begin_attention(&s), layers = load_count(l, "vision.block_count", MAX_LAYERS);
    value pixels = plan_input(l->plan, padding_for_inputs(PATCH_CHANNELS * t->patch * t->patch).padded);
    value x = patch_embed(&s, pixels, t->patch, plan_input(l->plan, s.width));
    while (patch_next_layer(&s, layers))
        x = feed_forward_block(&s, attention_block(&s, x, cache_heads));
    return project_to_text(&s, standardize(&s, plan_pool(l->plan, x, tower_rows(t, 1), true)));
}

value gemma4_unified_tower_build(loader *l, const tower_options *options, tower *t)
{
    patch_stack s = begin(l, options, t), layer_norms = s;
    layer_norms.epsilon = 1e-5f;
    t->patch *= t->group;
    t->group = 1;
    value pixels = plan_input(l->plan, PATCH_CHANNELS * t->patch * t->patch), place = plan_input(l->plan, s.width);
    value x = patch_embed(&s, patch_layer_norm(&layer_norms, pixels, "v.patch_norm.1"), t->patch, (value){0});
    x = plan_combine(l->plan, &(combine_step){.a = patch_layer_norm(&layer_norms, x, "v.patch_norm.2"), .b = place});
    return project_to_text(&s, plan_gather(l->plan, patch_layer_norm(&layer_norms, x, "v.patch_norm.3")));
}
