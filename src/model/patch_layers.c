#include "model/patch_layers.h"

#include "base/file.h"

#include <math.h>
#include <string.h>

enum { HEAD_MULTIPLE = 16 };

/* ---- Weights ---- */

made_name patch_name_of(const patch_stack *s, const char *stem, const char *ending)
{
    return s->layer >= 0 ? loader_name("v.blk.%d.%s%s", s->layer, stem, ending) : loader_name("%s%s", stem, ending);
}

int patch_tensor_size(const patch_stack *s, const char *name, int axis)
{
    const source_tensor *tensor = source_find_tensor(s->l->file, patch_name_of(s, name, "").text);
    return tensor ? (int)MIN(MAX(tensor->shape[axis], 1), MAX_WIDTH) : 1;
}

static bool changes(padding p)
{
    return p.padded != p.size || p.swaps_quarters;
}

/* Where a stored index goes. */
static size_t padded_index(padding p, int index)
{
    int within = index % p.size, quarter = p.size / 4;
    if (p.swaps_quarters && within >= quarter && within < 3 * quarter)
        within += within < 2 * quarter ? quarter : -quarter;
    return (size_t)(index / p.size) * (size_t)p.padded + (size_t)within;
}

static void pad_line(const weight *stored, int line, padding inputs, float *room, const weight *padded, void *to)
{
    float *spread = room + stored->inputs;
    quant_describe(stored->type)->decode(weight_line(stored, 0, line), room, (size_t)stored->inputs);
    for (int i = 0; i < stored->inputs; i++)
        spread[padded_index(inputs, i)] = room[i];
    quant_describe(padded->type)->encode(spread, to, (size_t)padded->inputs);
}

const weight *patch_pad(patch_stack *s, const weight *stored, padding inputs, padding outputs)
{
    if (!stored)
        return NULL;
    weight shape = *stored;
    shape.inputs = inputs.runs * inputs.padded;
    shape.outputs = outputs.runs * outputs.padded;
    bool is_float = shape.type == QUANT_F32 || shape.type == QUANT_F16 || shape.type == QUANT_BF16;
    if (!is_float && changes(inputs)) /* its blocks would be cut, and only F32 holds their values exactly */
        shape.type = QUANT_F32;
    if (s->makes_halves && shape.outputs > 1 && (is_float || changes(inputs)))
        shape.type = QUANT_F16;
    bool keeps_lines = shape.type == stored->type && !changes(inputs);
    if (keeps_lines && !changes(outputs))
        return stored;

    void *data;
    const weight *padded = loader_new_weight(s->l, &shape, &data);
    float *room = data ? loader_alloc(s->l, (size_t)stored->inputs + (size_t)shape.inputs, sizeof *room) : NULL;
    for (int line = 0; room && line < stored->outputs; line++) {
        char *to = (char *)data + padded_index(outputs, line) * weight_line_bytes(padded);
        if (keeps_lines)
            memcpy(to, weight_line(stored, 0, line), weight_line_bytes(padded));
        else
            pad_line(stored, line, inputs, room, padded, to);
    }
    if (room && stored->mapped)
        file_release_pages(stored->data, weight_bytes(stored));
    return padded;
}

const weight *patch_new_floats(patch_stack *s, const char *name, int inputs, int outputs, float **values)
{
    void *data;
    const weight *w = loader_new_weight(s->l, &(weight){name, QUANT_F32, inputs, outputs, 1}, &data);
    *values = data;
    return w;
}

static const weight *load_bias(patch_stack *s, const char *stem, padding outputs)
{
    const weight *stored =
        load_optional_floats(s->l, patch_name_of(s, stem, ".bias").text, outputs.runs * outputs.size, 1);
    return patch_pad(s, stored, outputs, padding_none(1));
}

void patch_add_matrix(patch_stack *s, project_step *args, const char *stem, padding inputs, padding outputs)
{
    int slot = 0;
    while (slot < MAX_MATRICES - 1 && args->w[slot])
        slot++;
    const weight *stored = load_table(s->l, patch_name_of(s, stem, ".weight").text, inputs.runs * inputs.size,
                                      outputs.runs * outputs.size);
    args->w[slot] = patch_pad(s, stored, inputs, outputs);
    args->bias[slot] = load_bias(s, stem, outputs);
}

value patch_project(patch_stack *s, value in, const char *stem, padding inputs, padding outputs, value add)
{
    project_step args = {.in = in, .add = add};
    patch_add_matrix(s, &args, stem, inputs, outputs);
    return plan_project(s->l->plan, &args);
}

/* ---- Attention ---- */

void patch_begin_attention(patch_stack *s, int cache_heads)
{
    if (s->head_size < 1 || s->head_size > MAX_HEAD_SIZE) {
        plan_fail(s->l->plan, HEARTH_INVALID, "the image encoder's heads would have %d values", s->head_size);
        s->head_size = 1;
    }
    s->padded_head = ROUND_UP(s->head_size, s->heads % 2 ? INPUT_MULTIPLE : HEAD_MULTIPLE);
    s->attend = (attend_step){.heads = s->heads, .scale = 1 / sqrtf((float)s->head_size), .sees_ahead = true};
    quant_type cells = s->has_wide_cache ? QUANT_F32 : QUANT_F16;
    s->attend.cache = plan_cache(s->l->plan, &(cache){.kind = CACHE_PAGED,
                                                      .heads = cache_heads,
                                                      .key_size = s->padded_head,
                                                      .value_size = s->padded_head,
                                                      .key_type = cells,
                                                      .value_type = cells,
                                                      .rewritten = true});
}

void patch_turn_by_grid(patch_stack *s, float base)
{
    int each = s->head_size / 4;
    if (s->head_size % 4)
        plan_fail(s->l->plan, HEARTH_INVALID, "RoPE cannot turn heads of %d values by two axes", s->head_size);
    float *frequencies, *axes;
    s->attend.rope.frequencies = patch_new_floats(s, "RoPE frequencies", 2 * each, 1, &frequencies);
    s->attend.rope_axes = patch_new_floats(s, "RoPE axes", 2 * each, 1, &axes);
    for (int pair = 0; axes && pair < 2 * each; pair++) {
        frequencies[pair] = (float)pow(MAX(base, 1), -(double)(pair % each) / each);
        axes[pair] = pair < each ? 1 : 2;
    }
}

padding patch_heads(const patch_stack *s, int heads)
{
    return (padding){heads, s->head_size, s->padded_head};
}

/* ---- Layers ---- */

bool patch_next_layer(patch_stack *s, int count)
{
    bool goes_on = !plan_failed(s->l->plan) && s->layer + 1 < count;
    s->layer = goes_on ? s->layer + 1 : -1;
    plan_layer(s->l->plan, goes_on ? s->layer : count);
    return goes_on;
}

/* An encoder that also takes videos has a kernel for each of two frames. An image is the same in both. */
static const weight *add_frames(patch_stack *s, const weight *first, const weight *second)
{
    if (!first || !second)
        return NULL;
    float *sum;
    const weight *both = patch_new_floats(s, first->name, first->inputs, first->outputs, &sum);
    size_t inputs = (size_t)first->inputs;
    float *other = sum ? loader_alloc(s->l, inputs, sizeof *other) : NULL;
    for (int line = 0; other && line < first->outputs; line++, sum += inputs) {
        quant_describe(first->type)->decode(weight_line(first, 0, line), sum, inputs);
        quant_describe(second->type)->decode(weight_line(second, 0, line), other, inputs);
        for (size_t i = 0; i < inputs; i++)
            sum[i] += other[i];
    }
    return both;
}

value patch_embed(patch_stack *s, value pixels, int side, value add)
{
    int inputs = PATCH_CHANNELS * side * side;
    const weight *kernels = load_flat(s->l, "v.patch_embd.weight", inputs, s->width);
    if (loader_has(s->l, "v.patch_embd.weight.1"))
        kernels = add_frames(s, kernels, load_flat(s->l, "v.patch_embd.weight.1", inputs, s->width));
    project_step args = {.in = pixels, .add = add};
    args.w[0] = patch_pad(s, kernels, (padding){1, inputs, MAX(pixels.width, inputs)}, padding_none(s->width));
    args.bias[0] = load_bias(s, "v.patch_embd", padding_none(s->width));
    return plan_project(s->l->plan, &args);
}

value patch_layer_norm(patch_stack *s, value x, const char *stem)
{
    adjust_step args = {.in = x, .epsilon = s->epsilon, .centred = true};
    args.gain = load_floats(s->l, patch_name_of(s, stem, ".weight").text, x.width, 1);
    args.bias = load_floats(s->l, patch_name_of(s, stem, ".bias").text, x.width, 1);
    return plan_adjust(s->l->plan, &args);
}

static value plain_attention(patch_stack *s, value x)
{
    plan_builder *b = s->l->plan;
    padding whole = padding_none(s->width), heads = patch_heads(s, s->heads);
    project_step project = {.in = patch_layer_norm(s, x, "ln1")};
    if (loader_has(s->l, patch_name_of(s, "attn_qkv", ".weight").text)) {
        patch_add_matrix(s, &project, "attn_qkv", whole, patch_heads(s, 3 * s->heads));
    } else {
        patch_add_matrix(s, &project, "attn_q", whole, heads);
        patch_add_matrix(s, &project, "attn_k", whole, heads);
        patch_add_matrix(s, &project, "attn_v", whole, heads);
    }
    value qkv = plan_project(b, &project);
    int each = s->heads * s->padded_head;
    attend_step attend = s->attend;
    attend.q = plan_slice(b, qkv, 0, each);
    attend.k = plan_slice(b, qkv, each, each);
    attend.v = plan_slice(b, qkv, 2 * each, each);
    return patch_project(s, plan_attend(b, &attend), "attn_out", heads, whole, x);
}

value patch_plain_layer(patch_stack *s, value x)
{
    x = plain_attention(s, x);
    /* Early files of Gemma 3 have these two names the wrong way round. */
    bool is_swapped = patch_tensor_size(s, "ffn_up.weight", 0) > s->width;
    const char *up = is_swapped ? "ffn_down" : "ffn_up", *down = is_swapped ? "ffn_up" : "ffn_down";
    padding whole = padding_none(s->width);
    padding hidden = padding_for_inputs(patch_tensor_size(s, is_swapped ? "ffn_down.weight" : "ffn_up.weight", 1));
    value wide = patch_project(s, patch_layer_norm(s, x, "ln2"), up, whole, hidden, (value){0});
    wide = plan_adjust(s->l->plan, &(adjust_step){.in = wide, .curve = CURVE_GELU});
    return patch_project(s, wide, down, hidden, whole, x);
}
