#include "model/pi05.h"

#include "base/file.h"
#include "model/rope.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ACTIONS = 1024, MOST_STEPS = 100 };

#define TWO_PI 6.283185307179586

/* What the prefix and the expert have in common. */
typedef struct stack {
    loader *loader;
    int layers, heads, head_size, steps;
    rope rope;
    const cache **caches; /* one for each layer, shared by both */
} stack;

typedef struct block {
    const weight *q, *k, *v, *output, *gate, *up, *down;
} block;

static made_name in_block(int number, const char *tensor)
{
    return loader_name("blk.%d.%s", number, tensor);
}

static block load_block(const stack *s, int number, int width, bool only_stores)
{
    loader *l = s->loader;
    block b = {.k = load_matrix(l, in_block(number, "attn_k.weight").text, width, s->head_size),
               .v = load_matrix(l, in_block(number, "attn_v.weight").text, width, s->head_size)};
    if (only_stores)
        return b;
    b.q = load_matrix(l, in_block(number, "attn_q.weight").text, width, s->heads * s->head_size);
    b.output = load_matrix(l, in_block(number, "attn_output.weight").text, s->heads * s->head_size, width);
    b.gate = load_matrix(l, in_block(number, "ffn_gate.weight").text, width, ANY_SIZE);
    int hidden = b.gate ? b.gate->outputs : 1;
    b.up = load_matrix(l, in_block(number, "ffn_up.weight").text, width, hidden);
    b.down = load_matrix(l, in_block(number, "ffn_down.weight").text, hidden, width);
    return b;
}

static value attend(const stack *s, int layer, const block *w, value in, norm n)
{
    plan_builder *b = s->loader->plan;
    value kvq = plan_project(b, &(project_step){.in = in, .norm = n, .w = {w->k, w->v, w->q}});
    attend_step args = {.k = plan_slice(b, kvq, 0, s->head_size),
                        .v = plan_slice(b, kvq, s->head_size, s->head_size),
                        .rope = s->rope,
                        .cache = s->caches[layer]};
    if (w->q) {
        args.q = plan_slice(b, kvq, 2 * s->head_size, s->heads * s->head_size);
        args.heads = s->heads;
        args.scale = 1 / sqrtf((float)s->head_size);
        args.sees_ahead = true;
    }
    return plan_attend(b, &args);
}

/* Leaves only the caches, so the last layer stops at its keys and values. */
static void build_prefix(const stack *s, value views)
{
    loader *l = s->loader;
    plan_builder *b = l->plan;
    int width = l->model->width;
    const weight *table = load_table(l, "token_embd.weight", width, ANY_SIZE);
    l->model->vocabulary = table ? table->outputs : 0;
    value x = plan_embed(b, &(embed_step){.table = table, .scale = sqrtf((float)width), .given = views});
    for (int layer = 0; layer < s->layers && !plan_failed(b); layer++) {
        plan_layer(b, layer);
        block w = load_block(s, layer, width, layer == s->layers - 1);
        value seen = attend(s, layer, &w, x, load_norm(l, in_block(layer, "attn_norm.weight").text, width));
        if (!w.q)
            break;
        x = plan_project(b, &(project_step){.in = seen, .w = {w.output}, .add = x});
        norm ffn_norm = load_norm(l, in_block(layer, "ffn_norm.weight").text, width);
        value h = plan_project(b, &(project_step){.in = x, .norm = ffn_norm, .w = {w.gate, w.up}, .glu = GLU_GELU});
        x = plan_project(b, &(project_step){.in = h, .w = {w.down}, .add = x});
    }
}

/* ---- Time. The steps' times are fixed, so all that depends on them alone is worked out here, once. ---- */

static float dot(const float *a, const float *b, int count)
{
    enum { LANES = 8 };
    float sums[LANES] = {0};
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    double sum = 0;
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return (float)sum;
}

/* NAME.weight * in + NAME.bias, for the line of each step. NULL where only shapes are wanted, or after a failure. */
static float *apply(const stack *s, const char *tensor, const float *in, int inputs, int outputs)
{
    loader *l = s->loader;
    const weight *w = load_table(l, loader_name("%s.weight", tensor).text, inputs, outputs);
    const weight *bias = load_floats(l, loader_name("%s.bias", tensor).text, outputs, 1);
    if (l->options->shapes_only)
        return NULL;
    float *line = loader_alloc(l, (size_t)inputs, sizeof *line);
    float *out = loader_alloc(l, (size_t)s->steps * (size_t)outputs, sizeof *out);
    for (int o = 0; out && o < outputs; o++) {
        quant_describe(w->type)->decode(weight_line(w, 0, o), line, (size_t)inputs);
        for (size_t turn = 0; turn < (size_t)s->steps; turn++)
            out[turn * outputs + o] = dot(line, in + turn * inputs, inputs) + ((const float *)bias->data)[o];
    }
    if (out && w->mapped)
        file_release_pages(w->data, weight_bytes(w));
    return out;
}

static float *silu(float *values, int count)
{
    for (int i = 0; values && i < count; i++)
        values[i] /= 1 + expf(-values[i]);
    return values;
}

static double load_period(loader *l, const char *key)
{
    double period;
    if (key_number(load_key(l, key), 0, &period) && period >= 1e-9 && period <= 1e9)
        return period;
    plan_fail(l->plan, HEARTH_INVALID, "key %s.%s is not a number from 1e-9 to 1e9", POLICY_ARCHITECTURE, key);
    return 1;
}

/* Time runs from 1, for noise, towards 0. */
static const float *condition(const stack *s, int width)
{
    loader *l = s->loader;
    double least = load_period(l, POLICY_LEAST_PERIOD_KEY), most = load_period(l, POLICY_MOST_PERIOD_KEY);
    int half = width / 2;
    if (width % 2 || half < 2)
        plan_fail(l->plan, HEARTH_INVALID, "the action expert's width of %d is odd or below 4", width);
    float *waves = loader_alloc(l, (size_t)s->steps * (size_t)width, sizeof *waves);
    for (int turn = 0; waves && turn < s->steps; turn++) {
        double time = (float)(1 - (double)turn / s->steps);
        for (int m = 0; m < half; m++) {
            double angle = TWO_PI * time / (least * pow(most / least, (double)m / (half - 1)));
            waves[turn * width + m] = (float)sin(angle);
            waves[turn * width + half + m] = (float)cos(angle);
        }
    }
    const float *hidden = silu(apply(s, "time_in", waves, width, width), s->steps * width);
    return silu(apply(s, "time_out", hidden, width, width), s->steps * width);
}

/* Around one part of a layer, in one step: y += gate * part(gain * rms_norm(y) + shift). */
typedef struct modulation {
    weight gain, shift, gate;
} modulation;

/* One for each step; NULL after a failure. */
static const modulation *load_modulations(const stack *s, const char *tensor, const float *conditions, int width)
{
    loader *l = s->loader;
    float *thirds = apply(s, tensor, conditions, width, 3 * width);
    char *label = loader_alloc(l, NAME_BYTES, 1);
    modulation *all = loader_alloc(l, (size_t)s->steps, sizeof *all);
    if (!all)
        return NULL;
    snprintf(label, NAME_BYTES, "%s", tensor);
    weight vector = {label, QUANT_F32, width, 1, 1, (size_t)width * sizeof(float)};
    for (int turn = 0; turn < s->steps; turn++) {
        all[turn] = (modulation){vector, vector, vector};
        if (!thirds)
            continue;
        float *own = thirds + (size_t)turn * 3 * (size_t)width;
        for (int i = 0; i < width; i++)
            own[i] += 1;
        all[turn].gain.data = own;
        all[turn].shift.data = own + width;
        all[turn].gate.data = own + 2 * (size_t)width;
    }
    return all;
}

/* ---- The action expert ---- */

typedef struct expert_layer {
    block weights;
    const modulation *attention, *ffn;
} expert_layer;

static value modulate(const loader *l, value y, const modulation *m)
{
    return plan_adjust(l->plan, &(adjust_step){.in = y, .epsilon = l->epsilon, .gain = &m->gain, .bias = &m->shift});
}

static value add_gated(plan_builder *b, value y, value in, const weight *w, const modulation *m)
{
    value update = plan_project(b, &(project_step){.in = in, .w = {w}});
    return plan_adjust(b, &(adjust_step){.in = update, .gain = &m->gate, .add = y});
}

static value run_expert_layer(const stack *s, int layer, const expert_layer *e, int turn, value y)
{
    plan_builder *b = s->loader->plan;
    const block *w = &e->weights;
    plan_layer(b, s->layers + layer);
    value seen = attend(s, layer, w, modulate(s->loader, y, &e->attention[turn]), (norm){0});
    y = add_gated(b, y, seen, w->output, &e->attention[turn]);
    value u = modulate(s->loader, y, &e->ffn[turn]);
    value h = plan_project(b, &(project_step){.in = u, .w = {w->gate, w->up}, .glu = GLU_GELU});
    return add_gated(b, y, h, w->down, &e->ffn[turn]);
}

/* A GPU rounds a matrix to F16 each time that it reads it, and the expert's are read in every step. */
static const weight *as_halves(loader *l, const weight *stored)
{
    if (!stored || (stored->type != QUANT_F32 && stored->type != QUANT_BF16))
        return stored;
    weight shape = *stored;
    shape.type = QUANT_F16;
    void *data;
    const weight *halves = loader_new_weight(l, &shape, &data);
    float *line = data ? loader_alloc(l, (size_t)shape.inputs, sizeof *line) : NULL;
    for (int o = 0; line && o < shape.outputs; o++) {
        quant_describe(stored->type)->decode(weight_line(stored, 0, o), line, (size_t)shape.inputs);
        quant_describe(QUANT_F16)->encode(line, (char *)data + (size_t)o * weight_line_bytes(halves),
                                          (size_t)shape.inputs);
    }
    if (line && stored->mapped)
        file_release_pages(stored->data, weight_bytes(stored));
    return halves;
}

static void make_halves(loader *l, block *b)
{
    const weight **all[] = {&b->q, &b->k, &b->v, &b->output, &b->gate, &b->up, &b->down};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        *all[i] = as_halves(l, *all[i]);
}

/* Euler's method, unrolled: the steps share their matrices, and differ in their modulation. */
static void build_denoising(const stack *s, pi05 *p)
{
    loader *l = s->loader;
    plan_builder *b = l->plan;
    int width = load_count(l, "expert_embedding_length", MAX_WIDTH);
    const weight *out = load_matrix(l, "action_out.weight", width, ANY_SIZE);
    p->action_width = out ? out->outputs : 1;
    const weight *out_bias = load_floats(l, "action_out.bias", p->action_width, 1);
    const weight *in = load_matrix(l, "action_in.weight", p->action_width, width);
    const weight *in_bias = load_floats(l, "action_in.bias", width, 1);
    if (p->tower.makes_halves) {
        in = as_halves(l, in);
        out = as_halves(l, out);
    }

    const float *conditions = condition(s, width);
    const modulation *last = load_modulations(s, "output_mod", conditions, width);
    expert_layer *layers = loader_alloc(l, (size_t)s->layers, sizeof *layers);
    for (int i = 0, number = s->layers; layers && i < s->layers; i++, number++) {
        layers[i].weights = load_block(s, number, width, false);
        if (p->tower.makes_halves)
            make_halves(l, &layers[i].weights);
        layers[i].attention = load_modulations(s, in_block(number, "attn_mod").text, conditions, width);
        layers[i].ffn = load_modulations(s, in_block(number, "ffn_mod").text, conditions, width);
    }
    if (!layers || !last || plan_failed(b))
        return;

    value actions = plan_input(b, p->action_width);
    for (int turn = 0; turn < s->steps; turn++) {
        value y = plan_project(b, &(project_step){.in = actions, .w = {in}, .bias = {in_bias}});
        for (int i = 0; i < s->layers; i++)
            y = run_expert_layer(s, i, &layers[i], turn, y);
        actions = plan_project(b, &(project_step){.in = modulate(l, y, &last[turn]),
                                                  .w = {out},
                                                  .bias = {out_bias},
                                                  .scale = -1 / (float)s->steps,
                                                  .add = actions});
    }
    plan_output(b, actions);
}

static value build_vision(loader *l, pi05 *p)
{
    p->tower.heads = load_count(l, "vision.attention.head_count", MAX_HEADS);
    p->tower.has_wide_cache = l->options->key_type == QUANT_F32;
    p->tower.epsilon = l->epsilon;
    value patches = siglip_build(l, &p->tower);
    const weight *projector = load_matrix(l, "mm.0.weight", patches.width, l->model->width);
    const weight *bias = load_floats(l, "mm.0.bias", l->model->width, 1);
    return plan_project(l->plan, &(project_step){.in = patches, .w = {projector}, .bias = {bias}});
}

static stack load_stack(loader *l, const pi05 *p)
{
    stack s = {.loader = l,
               .layers = MAX(l->model->layers / 2, 1),
               .heads = load_count(l, "attention.head_count", MAX_HEADS),
               .head_size = load_count(l, "attention.key_length", MAX_HEAD_SIZE),
               .steps = p->denoise_steps};
    s.rope = rope_make_plain(l, s.head_size, load_number(l, "rope.freq_base", 10000));
    s.caches = loader_alloc(l, (size_t)s.layers, sizeof(const cache *));
    cache shape = {.kind = CACHE_PAGED,
                   .heads = 1,
                   .key_size = s.head_size,
                   .value_size = s.head_size,
                   .key_type = l->options->key_type,
                   .value_type = l->options->value_type,
                   .rewritten = true};
    for (int i = 0; s.caches && i < s.layers; i++)
        s.caches[i] = plan_cache(l->plan, &shape);
    return s;
}

static void build(loader *l, pi05 *p)
{
    model *m = l->model;
    loader_begin_plain(l);
    int version = load_count(l, POLICY_VERSION_KEY, INT32_MAX);
    if (version != POLICY_VERSION)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "the policy's file has version %d, and this Hearth reads %d", version,
                  POLICY_VERSION);
    l->epsilon = load_number(l, "attention.layer_norm_rms_epsilon", 1e-6f);
    m->width = load_count(l, "embedding_length", MAX_WIDTH);
    p->chunk_length = load_count(l, POLICY_CHUNK_KEY, MOST_ACTIONS);
    p->denoise_steps = load_count(l, POLICY_STEPS_KEY, MOST_STEPS);
    value views = build_vision(l, p);

    m->layers = load_count(l, "block_count", MAX_LAYERS);
    stack s = load_stack(l, p);
    plan_next_phase(l->plan);
    build_prefix(&s, views);
    plan_next_phase(l->plan);
    build_denoising(&s, p);
    robot_load(l, p->action_width, &p->robot);
    loader_finish(l);
}

bool pi05_is_in(const source *file)
{
    key_text kind;
    return key_string(source_find_key(file, "general.architecture"), 0, &kind) &&
           strcmp(kind.data, POLICY_ARCHITECTURE) == 0;
}

pi05 *pi05_open(source *file, const model_options *options, bool makes_halves, error *err)
{
    pi05 *p = calloc(1, sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    model *m = &p->network;
    p->tower.makes_halves = makes_halves;
    m->architecture = POLICY_ARCHITECTURE;
    loader l = {.file = file, .options = options, .model = m, .plan = plan_begin(&m->memory, err), .layer = -1};
    if (l.plan) {
        build(&l, p);
        m->plan = plan_finish(l.plan);
    }
    if (m->plan)
        return p;
    pi05_close(p);
    return NULL;
}

void pi05_close(pi05 *p)
{
    if (p)
        arena_free(&p->network.memory);
    free(p);
}
