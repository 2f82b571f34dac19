/* Kernels that go over rows once, before and after the codes of EXL3 products. */
#include "backend/gpu/kernels/curves.cuh"
#include "backend/gpu/kernels/trellis_rotation.cuh"

/* Grid: (item, part, share of the runs). */
DEVICE void trellis_rotate(const trellis_args &a)
{
    if (!a.place) /* else the product reads its jobs at once */
        let_next_kernel_start();
    await_inputs(a.stamp);
    const trellis_part &part = a.parts[a.first_part + blockIdx.y];
    int share = (part.runs + (int)gridDim.z - 1) / (int)gridDim.z, first = (int)blockIdx.z * share;
    if ((int)blockIdx.x >= part.items || first >= part.runs)
        return;
    trellis_item item = item_of(a, part, (int)blockIdx.x);
    if (part.routed && (item.matrix < a.first_expert || item.matrix >= a.end_expert))
        return;
    input_rotator rotator = {a, part, item, first, min(first + share, part.runs), part.gate != FROM_INPUT};
    rotator.run<false>(part.rotated +
                           ((size_t)item.place * part.runs + first) * trellis_run_bytes(part.as_digits, false),
                       (float *)shared_memory());
}

DEVICE float shared_weight(const trellis_args &a, int row)
{
    return a.shared_logit.data ? sigmoid(row_of(a.shared_logit, row)[0]) : 1;
}

/* A lane's columns of a result: `count` of the four exist. */
struct lane_outputs {
    const trellis_args &a;
    int row, column, count;

    MEMBER float4 load(const gpu_floats &from) const
    {
        return from.data ? load_some(row_of(from, row) + column, count) : float4{};
    }

    MEMBER void finish(float4 y, float4 addend) const
    {
        const gpu_finish &f = a.finish;
        if (f.up.data)
            y = apply_glu(f.glu, y, load(f.up));
        y = multiply(y, f.scale);
        if (f.soft_cap != 0)
            y = {soft_capped(y.x, f.soft_cap), soft_capped(y.y, f.soft_cap), soft_capped(y.z, f.soft_cap),
                 soft_capped(y.w, f.soft_cap)};
        y = add(y, addend);
        if (count >= 4 && column % 4 == 0) {
            store_four(a.out, row, column, y);
            return;
        }
#pragma unroll 1
        for (int n = 0; n < min(count, 4); n++, y = {y.y, y.z, y.w, 0})
            store(a.out, row, column + n, y.x);
    }
};

DEVICE float4 four_weights(uint2 w, int type)
{
    return type == QUANT_F16 ? widened(w)
                             : float4{as_float(w.x << 16), as_float(w.x & 0xffff0000), as_float(w.y << 16),
                                      as_float(w.y & 0xffff0000)};
}

/* A warp's product of a row and one line of floats. The input is older than the previous kernel. */
DEVICE void finish_line(const trellis_args &a, const trellis_part &part, int row, int output)
{
    constexpr int AT_ONCE = 4;
    const uint8_t *line = part.w.data + (size_t)output * part.w.line_bytes;
    const float4 *x = (const float4 *)row_of(a.in, row), *gain = (const float4 *)a.norm.gain;
    let_next_kernel_start();
#pragma unroll 1
    for (int at = lane_index() * 128; at < part.w.line_bytes; at += WARP * 128)
        prefetch(line + at);
    float sum = 0, squares = 0;
#pragma unroll 1
    for (int first = lane_index(), fours = part.w.inputs / 4; first < fours; first += AT_ONCE * WARP) {
        float4 v[AT_ONCE], gains[AT_ONCE];
        uint2 w[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            int four = min(first + n * WARP, fours - 1);
            v[n] = x[four], gains[n] = (gain ? gain : x)[four], w[n] = ((const uint2 *)line)[four];
        }
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            if (first + n * WARP < fours) {
                squares = dot(v[n], v[n], squares);
                sum = dot(gain ? multiply(v[n], gains[n]) : v[n], four_weights(w[n], part.w.type), sum);
            }
        }
    }
    float factor = a.norm.epsilon != 0 ? norm_factor(lanes_sum(squares), a.norm) : 1;
    float y = scale_and_bias(part.w, 0, output, lanes_sum(sum) * factor);
    await_inputs(a.stamp);
    int column = part.column + output;
    if (lane_index() == 0)
        store(a.out, row, column, finish_value(a.finish, row, column, y, addend_of(a.finish, row, column)));
}

/* Grid: (bands of all parts, row). With a GLU of two matrices, only the gate's bands count. */
DEVICE void trellis_finish(const trellis_args &a)
{
    bool paired = a.finish.glu && !a.finish.up.data;
    int row = (int)blockIdx.y, band = (int)blockIdx.x * (TRELLIS_FINISH_THREADS / WARP) + uniform(warp_index());
    const trellis_part *part = a.parts + a.first_part;
#pragma unroll 1
    while (!paired && part + 1 < a.parts + a.end_part && band >= part->bands)
        band -= part++->bands;
    if (band < part->bands && part->out_scales) {
        prefetch(out_scales_of(part[0], 0, band));
        prefetch(out_scales_of(part[paired], 0, band));
    }
    if (band < part->bands && !part->sums)
        return finish_line(a, *part, row, band);
    start_next_then_await(a.stamp);
    if (band >= part->bands)
        return;
    trellis_item item = {row, 0, row};
    lane_outputs own = {a, row, part->column + lane_column(band), part->w.outputs - lane_column(band)};
    float4 addend = own.load(a.finish.add), y = band_results(*part, item, band);
    if (paired)
        y = apply_glu(a.finish.glu, y, band_results(part[1], item, band));
    own.finish(multiply(y, shared_weight(a, row)), addend);
}

/* The routed experts' down, and the shared one's if it follows. Grid: (band, row), with a warp for each expert. */
DEVICE void trellis_mix(const trellis_args &a)
{
    int band = (int)blockIdx.x, row = (int)blockIdx.y, used = a.routing.used, warp = uniform(warp_index());
    const trellis_part &part = a.parts[a.first_part + (warp == used)];
    trellis_item item = {row, 0, row};
    float weight = 0;
    if (warp < used) {
        choice all = rank_experts<false>(a.routing, row, used).weigh(a.routing, row);
        int number = row * used + warp;
        item = {row, (int)shuffle_from((uint32_t)all.expert, warp), a.place ? a.place[number] : number};
        weight = as_float(shuffle_from(as_bits(all.weight), warp));
        if (part.w.table[item.matrix] == a.zeros)
            weight = 0;
    }
    if (part.out_scales)
        prefetch(out_scales_of(part, item.matrix, band));
    start_next_then_await(a.stamp);
    lane_outputs own = {a, row, lane_column(band), part.w.outputs - lane_column(band)};
    float4 addend = warp ? float4{} : own.load(a.finish.add), *results = (float4 *)shared_memory();
    if (warp == used)
        weight = shared_weight(a, row);
    results[thread_index()] = multiply(band_results(part, item, band), weight);
    sync_block();
    if (warp)
        return;
    float4 y = {};
#pragma unroll 4
    for (int at = lane_index(); at < (int)blockDim.x; at += WARP)
        y = add(y, results[at]);
    own.finish(y, addend);
}

/* Puts the results of gates and ups, in turn, in place of their first sums, and caps them for GLU_SILU.
 * Grid: (item, part, bands, a warp for each). */
DEVICE void trellis_cap(const trellis_args &a)
{
    await_inputs(a.stamp);
    const trellis_part &part = a.parts[a.first_part + blockIdx.y];
    int band = (int)blockIdx.z * (ROW_THREADS / WARP) + uniform(warp_index());
    if ((int)blockIdx.x >= part.items || band >= part.bands)
        return;
    trellis_item item = item_of(a, part, (int)blockIdx.x);
    if (part.routed && (item.matrix < a.first_expert || item.matrix >= a.end_expert))
        return;
    float4 y = band_results(part, item, band);
    auto capped = [](float x) { return blockIdx.y % 2 ? capped_up(x) : capped_gate(x); };
    *(float4 *)(part.sums + (size_t)item.place * part.pitch + lane_column(band)) = {capped(y.x), capped(y.y),
                                                                                    capped(y.z), capped(y.w)};
}

KERNEL(trellis_rotate, trellis_args, ROW_THREADS, 4, trellis_rotate)
KERNEL(trellis_finish, trellis_args, TRELLIS_FINISH_THREADS, 8, trellis_finish)
KERNEL(trellis_mix, trellis_args, MOST_THREADS, 1, trellis_mix)
KERNEL(trellis_cap, trellis_args, ROW_THREADS, 4, trellis_cap)
