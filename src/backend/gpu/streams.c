/* Launches the steps of residual streams. */
#include "backend/gpu/trellis.h"

static gpu_mix mix_of(const launcher *l, const stream_mix *mix)
{
    return (gpu_mix){floats_of(l, mix->logits), vector_of(l, mix->scales), vector_of(l, mix->biases), mix->epsilon};
}

static gpu_norm stream_norm_of(const launcher *l, norm n, int width)
{
    return (gpu_norm){norm_of(l, n, width).gain, n.epsilon, width};
}

static gpu_floats launch_gates(launcher *l, const merge_step *m)
{
    int rank = m->mix.logits.width;
    gpu_target gates = take_floats(l, l->rows, m->in.width);
    gpu_target low = is_trellis(m->gates) ? take_floats(l, l->rows, rank) : take_halves(l, l->rows, rank);
    launch_activate(l, floats_of(l, m->mix.logits), rank, (gpu_finish){.scale = 1}, low);
    product_input in = {.halves = low, .single = matvec_can_be_single(l, DIVIDE_UP(rank, STRIP))};
    if (is_trellis(m->gates))
        launch_trellis_product(l, as_floats(low), m->gates, gates);
    else
        launch_product(l, &in, &(product){{matrix_of(l, m->gates, NULL)}, 1, {.scale = 1}, gates});
    return as_floats(gates);
}

void launch_merge(launcher *l, const step *s)
{
    const merge_step *m = &s->merge;
    blend_args args = {
        .in = floats_of(l, m->in), .streams = m->streams, .width = s->out.width, .out = target_of(l, s->out)};
    if (m->gates)
        args.gates = launch_gates(l, m);
    else
        args.mix = mix_of(l, &m->mix);
    LAUNCH(l, args, &kernel_blend, {l->rows, DIVIDE_UP(args.width, THREAD_COLUMNS * ROW_THREADS)}, ROW_THREADS);
}

/* Whether a merge has run since `v` was written. No later kernel starts before that one's inputs are all ready. */
static bool precedes_a_merge(const launcher *l, value v)
{
    const plan *steps = l->p->plan;
    for (int i = l->step - 1; i > steps->values[v.id].born; i--)
        if (steps->steps[i].kind == STEP_MERGE && !steps->steps[i].wanted_only)
            return true;
    return false;
}

void launch_spread(launcher *l, const step *s)
{
    const spread_step *p = &s->spread;
    int width = MAX(p->in[0].width, p->update.width);
    spread_args args = {.update = floats_of(l, p->update),
                        .mix = mix_of(l, &p->mix),
                        .mix_is_old = !p->mix.logits.id || precedes_a_merge(l, p->mix.logits),
                        .streams = p->streams,
                        .width = width,
                        .rounds = p->mix.logits.width > p->streams ? p->rounds : 0,
                        .norm = stream_norm_of(l, p->norm, width),
                        .out = target_of(l, s->out)};
    for (int i = 0; i < p->streams; i++)
        args.in[i] = floats_of(l, p->in[i]);
    int threads =
        MIN(ROUND_UP(DIVIDE_UP(width, THREAD_COLUMNS), WARP), l->rows <= FEW_ROWS ? MOST_THREADS : ROW_THREADS);
    LAUNCH(l, args, &kernel_spread, {p->streams, l->rows}, threads, (WARP + MOST_STREAMS + 1) * sizeof(float));
}

void launch_inject(launcher *l, const step *s)
{
    const inject_step *j = &s->inject;
    int width = j->update.width;
    inject_args args = {.in = floats_of(l, j->in),
                        .keys = floats_of(l, j->keys),
                        .update = floats_of(l, j->update),
                        .in_norm = stream_norm_of(l, j->in_norm, width),
                        .key_norm = stream_norm_of(l, j->key_norm, width),
                        .update_norm = stream_norm_of(l, j->update_norm, width),
                        .streams = j->in.width / width,
                        .width = width,
                        .taps = vector_of(l, j->taps),
                        .tap_count = j->taps->inputs,
                        .dilation = j->dilation,
                        .out = target_of(l, s->out)};
    args.shares = take_scratch(l, (size_t)l->rows * (size_t)args.streams * sizeof(float));
    args.normed = take_floats(l, l->rows, j->in.width);
    args.ring = ring_of(l, j->ring, as_floats(args.normed), (gpu_floats){0});
    LAUNCH(l, args, &kernel_inject_fit, {args.streams, l->rows}, ROW_THREADS, WARP * sizeof(float));
    LAUNCH(l, args, &kernel_inject, {l->rows, DIVIDE_UP(j->in.width, ROW_THREADS)}, ROW_THREADS);
    launch_remember(l, args.ring);
}
