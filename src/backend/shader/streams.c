/* Dispatches the steps over several residual streams: merge, spread and inject. */
#include "backend/shader/caches.h"
#include "backend/shader/products.h"
#include "backend/shader/shaders/rows_args.h"
#include "backend/shader/shaders/stream_args.h"

extern const shader shader_combine, shader_merge_streams, shader_spread, shader_inject, shader_inject_conv;

enum {
    THREADS = 256,
    PROMPT_EACH = 8,                  /* values of a thread; few rows have one, to spread over the chip */
    MOST_NORMED_WIDTH = 64 * THREADS, /* a workgroup keeps such a stream in its registers */
};

static int values_each(const dispatcher *d, int width)
{
    return d->rows <= EXACT_ROWS ? 1 : MIN(DIVIDE_UP(width, THREADS), PROMPT_EACH);
}

static void set_stream(dispatch_call *call, struct stream_args *args, int index, floats stream)
{
    call->reads[index] = stream.range;
    args->offsets[index] = stream.offset;
    args->pitches[index] = stream.pitch;
}

static void set_mix(const dispatcher *d, dispatch_call *call, struct stream_args *args, const stream_mix *mix,
                    floats logits)
{
    call->reads[SLOT_LOGITS] = logits.range;
    call->reads[SLOT_MIX_SCALES] = weight_range(d, mix->scales);
    call->reads[SLOT_MIX_BIASES] = weight_range(d, mix->biases);
    args->logits_offset = logits.offset;
    args->logits_pitch = logits.pitch;
    args->mix_epsilon = mix->epsilon;
}

bool check_merge(const device_traits *traits, const step *s, error *err)
{
    (void)traits;
    return check_product_matrix(s->merge.gates, err);
}

/* Up to their sigmoid. */
static floats multiply_gates(dispatcher *d, const merge_step *m)
{
    int rank = m->mix.logits.width;
    floats logits = floats_of(d, m->mix.logits), low = take_floats(d, d->rows, rank);
    struct combine_args args = {logits.offset,    logits.pitch,  .out_pitch = low.pitch, .width = rank,
                                .piece = THREADS, .a_run = rank, .b_run = rank,          .scale = 1};
    DISPATCH(d, args, &shader_combine, .grid = {DIVIDE_UP(rank, THREADS), d->rows}, .threads = THREADS,
             .constants = {[3] = true, GLU_SILU}, .reads = {logits.range}, .writes[4] = low.range);
    product_input in = input_of(d, low, d->rows, rank, (norm){0});
    floats gates = take_floats(d, d->rows, m->in.width);
    multiply_dense(d, &in, &(dense_product){{m->gates}, .out = gates});
    return gates;
}

void dispatch_merge(dispatcher *d, const step *s)
{
    const merge_step *m = &s->merge;
    floats out = floats_of(d, s->out);
    int each = values_each(d, s->out.width), mix = m->gates ? MIX_GATES : m->mix.logits.id ? MIX_SHARES : MIX_NONE;
    struct stream_args args = {.out_pitch = out.pitch, .width = s->out.width};
    dispatch_call call = {&shader_merge_streams, .grid = {DIVIDE_UP(args.width, each * THREADS), d->rows},
                          .threads = THREADS, .constants = {m->streams, each, mix},
                          .writes[SLOT_STREAM_RESULT] = out.range};
    set_stream(&call, &args, 0, floats_of(d, m->in));
    set_mix(d, &call, &args, &m->mix, m->gates ? multiply_gates(d, m) : floats_of(d, m->mix.logits));
    dispatch(d, &call, &args, sizeof args);
}

static int stream_width(const spread_step *p)
{
    return MAX(p->in[0].width, p->update.width);
}

bool check_spread(const device_traits *traits, const step *s, error *err)
{
    (void)traits;
    return s->spread.norm.epsilon == 0 || stream_width(&s->spread) <= MOST_NORMED_WIDTH ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU norms streams of up to %d values, not %d", MOST_NORMED_WIDTH,
                stream_width(&s->spread));
}

void dispatch_spread(dispatcher *d, const step *s)
{
    const spread_step *p = &s->spread;
    floats update = floats_of(d, p->update), out = floats_of(d, s->out);
    int width = stream_width(p), norm_kind = p->norm.epsilon == 0 ? 0 : p->norm.gain ? 2 : 1;
    int each = norm_kind ? DIVIDE_UP(width, THREADS) : values_each(d, width);
    int mix = p->mix.logits.width > p->streams ? MIX_WHOLE : p->mix.logits.id ? MIX_SHARES : MIX_NONE;
    struct stream_args args = {.update_offset = update.offset,
                               .update_pitch = update.pitch,
                               .out_pitch = out.pitch,
                               .width = width,
                               .rounds = p->rounds,
                               .norm_epsilon = p->norm.epsilon};
    dispatch_call call = {&shader_spread,
                          .grid = {DIVIDE_UP(width, each * THREADS), d->rows, p->streams},
                          .threads = THREADS,
                          .constants = {p->streams, each, mix, p->in[0].id != 0, p->update.id != 0, norm_kind},
                          .reads = {[SLOT_UPDATE] = update.range, [SLOT_STREAM_GAIN] = weight_range(d, p->norm.gain)},
                          .writes[SLOT_STREAM_RESULT] = out.range};
    for (int i = 0; i < p->streams; i++)
        set_stream(&call, &args, i, floats_of(d, p->in[i]));
    set_mix(d, &call, &args, &p->mix, floats_of(d, p->mix.logits));
    dispatch(d, &call, &args, sizeof args);
}

void dispatch_inject(dispatcher *d, const step *s)
{
    const inject_step *j = &s->inject;
    floats in = floats_of(d, j->in), keys = floats_of(d, j->keys), update = floats_of(d, j->update);
    floats out = floats_of(d, s->out);
    range lines = take_floats(d, d->rows, j->in.width).range;
    struct inject_args args = {.in_offset = in.offset,
                               .in_pitch = in.pitch,
                               .keys_offset = keys.offset,
                               .keys_pitch = keys.pitch,
                               .update_offset = update.offset,
                               .update_pitch = update.pitch,
                               .out_pitch = out.pitch,
                               .width = j->update.width,
                               .channels = j->in.width,
                               .gains = (j->in_norm.gain ? 1 : 0) | (j->key_norm.gain ? 2 : 0) |
                                        (j->update_norm.gain ? 4 : 0),
                               .in_epsilon = j->in_norm.epsilon,
                               .key_epsilon = j->key_norm.epsilon,
                               .update_epsilon = j->update_norm.epsilon,
                               .ring_size = unit_floats(d, j->ring),
                               .span_count = d->shape.spans};
    DISPATCH(d, args, &shader_inject, .grid = {args.channels / args.width, d->rows}, .threads = THREADS,
             .reads = {in.range, keys.range, update.range, weight_range(d, j->in_norm.gain),
                       weight_range(d, j->key_norm.gain), weight_range(d, j->update_norm.gain)},
             .writes = {[6] = lines, out.range});
    dispatch_call call = {&shader_inject_conv,
                          .grid = {DIVIDE_UP(args.channels, THREADS), d->rows},
                          .threads = THREADS,
                          .constants = {j->ring->taps, j->dilation},
                          .reads = {rows_range(d), spans_range(d), [3] = lines, weight_range(d, j->taps)},
                          .writes = {[2] = ring_of(d, j->ring), [5] = out.range}};
    dispatch_with_ring(d, &call, &args, sizeof args, &args.duties);
}
