/* The capped GLU, and routing by token or by the root of softplus. */
#include "backend/gpu/kernels/apart_args.h"
#include "backend/gpu/kernels/choose.cuh"
#include "backend/gpu/kernels/curves.cuh"

DEVICE float capped_glu(float gate, float up)
{
    return silu(capped_gate(gate)) * capped_up(up);
}

/* Grid: (row, runs of ROW_THREADS columns). */
DEVICE void activate(const activate_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, column = (int)blockIdx.y * ROW_THREADS + thread_index();
    if (column >= a.width)
        return;
    gpu_finish rest = a.finish;
    rest.up.data = NULL;
    float x = row_of(a.in, row)[column], addend = addend_of(rest, row, column);
    float y = a.finish.up.data ? capped_glu(x, row_of(a.finish.up, row)[column]) : silu(x);
    store(a.out, row, column, finish_value(rest, row, column, y, addend));
}

/* Grid: (runs of ROW_THREADS pieces, part). */
DEVICE void cap(const cap_args &a)
{
    await_inputs(a.stamp);
    const capped_halves &part = a.parts[blockIdx.y];
    int piece = (int)blockIdx.x * ROW_THREADS + thread_index();
    if (piece >= part.pieces)
        return;
    auto pair = [](uint32_t gates, uint32_t ups) {
        return halves(capped_glu(low_half(gates), low_half(ups)), capped_glu(high_half(gates), high_half(ups)));
    };
    uint4 g = ((uint4 *)part.gates)[piece], u = ((const uint4 *)part.ups)[piece];
    ((uint4 *)part.gates)[piece] = {pair(g.x, u.x), pair(g.y, u.y), pair(g.z, u.z), pair(g.w, u.w)};
}

/* Far below 0, softplus is e^x, which would vanish long before its root does. */
DEVICE float root_softplus(float x)
{
    float square = softplus(x);
    return x < -20 ? fast_exp2(x * (LOG2_E / 2)) : square * fast_rsqrt(square);
}

/* The best experts by the root of softplus. Each lane's ratings pass through `ratings`, which keeps the code short. */
DEVICE int rank_by_roots(const gpu_routing &r, const float *products, uint32_t *ratings)
{
    constexpr int N = MOST_EXPERTS / WARP;
#pragma unroll 4
    for (int e = lane_index(); e < r.experts; e += WARP) {
        float logit = ranking::logit(r, products[e], e); /* which ranks as its score does */
        ratings[e] = key_of<N>(r.choice_bias ? root_softplus(logit) + r.choice_bias[e] : logit, e);
    }
    uint32_t keys[N], bar = 0, own_key = ~0u;
#pragma unroll
    for (int n = 0; n < N; n++)
        keys[n] = n * WARP + lane_index() < r.experts ? ratings[n * WARP + lane_index()] : 0;
    if (r.groups > 1)
        keep_best_groups(r, keys);
#pragma unroll 1
    for (int n = 0; n < r.used; n++) {
        bar = best_below(keys, bar);
        own_key = lane_index() == n ? bar : own_key;
    }
    return number_in<N>(own_key);
}

DEVICE float softmax_share(const gpu_routing &r, const float *products, float logit)
{
    float top = -INFINITY, total = 0;
#pragma unroll 1
    for (int e = lane_index(); e < r.experts; e += WARP)
        top = fmaxf(top, ranking::logit(r, products[e], e));
    top = lanes_max(top);
#pragma unroll 1
    for (int e = lane_index(); e < r.experts; e += WARP)
        total += fast_exp2((ranking::logit(r, products[e], e) - top) * LOG2_E);
    return fast_exp2((logit - top) * LOG2_E) * fast_reciprocal(lanes_sum(total));
}

/* A warp for each row. */
DEVICE void route_apart(const route_apart_args &a)
{
    const gpu_routing &r = a.route.routing;
    int row = (int)blockIdx.x * ROUTE_WARPS + warp_index(), lane = lane_index(), expert = 0;
    if (a.by_token && row < a.route.rows)
        expert = (int)a.by_token[(size_t)a.tokens[row].token * r.used + min(lane, r.used - 1)];
    prefetch_routing(r);
    await_inputs(a.route.stamp);
    if (row >= a.route.rows)
        return;
    const float *products = row_of(r.products, row);
    if (!a.by_token)
        expert = rank_by_roots(r, products, (uint32_t *)shared_memory() + warp_index() * r.experts);
    float logit = ranking::logit(r, products[expert], expert);
    float score = a.root_softplus ? root_softplus(logit)
                  : r.sigmoid     ? sigmoid(logit)
                                  : softmax_share(r, products, logit);
    if (r.renormalize)
        score *= fast_reciprocal(lanes_sum(lane < r.used ? score : 0) + 1e-20f);
    if (lane < r.used) {
        store(a.route.out, row, lane, (float)expert);
        store(a.route.out, row, r.used + lane, score * r.scale * (r.expert_scale ? r.expert_scale[expert] : 1));
    }
}

KERNEL(activate, activate_args, ROW_THREADS, 2, activate)
KERNEL(cap, cap_args, ROW_THREADS, 2, cap)
KERNEL(route_apart, route_apart_args, ROUTE_WARPS *WARP, 1, route_apart)
