/* From a row's router logits to its experts and their weights, by one warp. */
#pragma once

#include "backend/gpu/kernels/common.cuh"

/* Lane n holds choice n. */
struct choice {
    int expert;
    float weight;
};

/* Lane l holds experts l, l + 32, ... A key is a sortable score whose last bits have given way to the expert's number,
 * reversed, so that keys differ and equal scores go to the lowest expert. A key of 0 is no expert. */
template <int N>
DEVICE uint32_t key_of(float score, int number)
{
    return (sortable(score) | (N * WARP - 1)) - number;
}

template <int N>
DEVICE int number_in(uint32_t key)
{
    return (int)(~key % (N * WARP));
}

/* The warp's largest key below `bar`, or of all if that is 0. Those below it wrap around to the top. */
template <int N>
DEVICE uint32_t best_below(const uint32_t (&keys)[N], uint32_t bar)
{
    uint32_t best[2] = {0, 0};
#pragma unroll
    for (int n = 0; n < N; n++)
        best[n % 2] = max(best[n % 2], keys[n] - bar);
    return warp_max(max(best[0], best[1])) + bar;
}

DEVICE float unsortable(uint32_t key)
{
    return as_float(key >> 31 ? key & 0x7fffffff : ~key);
}

/* Clears the keys of experts outside the best groups. There are at most 32 groups. */
template <int N>
DEVICE void keep_best_groups(const gpu_routing &r, uint32_t (&keys)[N])
{
    int size = r.experts / r.groups;
    uint32_t rating[1] = {0}, kept = 0, bar = 0;
#pragma unroll 1
    for (int group = 0; group < r.groups; group++) {
        uint32_t members[N];
#pragma unroll
        for (int n = 0; n < N; n++)
            members[n] = (unsigned)(n * WARP + lane_index() - group * size) < (unsigned)size ? keys[n] : 0;
        uint32_t first = best_below(members, 0), second = best_below(members, first);
        if (lane_index() == group)
            rating[0] = key_of<1>(unsortable(first | (N * WARP - 1)) +
                                      (r.sigmoid && size > 1 ? unsortable(second | (N * WARP - 1)) : 0),
                                  group);
    }
#pragma unroll 1
    for (int n = 0; n < r.groups_used; n++)
        kept |= 1u << number_in<1>(bar = best_below(rating, bar));
#pragma unroll
    for (int n = 0; n < N; n++)
        if (!(kept >> quotient(n * WARP + lane_index(), size) % 32 & 1))
            keys[n] = 0;
}

/* PLAIN is the common case, a softmax over the chosen experts' unbiased logits, with none of the other code. */
template <int N, bool PLAIN>
DEVICE choice choose_among(const gpu_routing &r, const float *products)
{
    int lane = lane_index();
    auto logit_of = [&](int expert) {
        return fmaf(products[expert], r.logit_scale, !PLAIN && r.bias ? r.bias[expert] : 0);
    };
    float values[N], top = 0, inverse_total = 1;
#pragma unroll
    for (int n = 0; n < N; n++)
        values[n] = logit_of(min(n * WARP + lane, r.experts - 1));
    auto score = [&](float logit) {
        return !PLAIN && r.sigmoid ? sigmoid(logit) : fast_exp2((logit - top) * LOG2_E) * inverse_total;
    };
    if (!PLAIN) {
        float largest = values[0], total = 0;
#pragma unroll
        for (int n = 1; n < N; n++)
            largest = fmaxf(largest, values[n]);
        top = lanes_max(largest);
#pragma unroll
        for (int n = 0; n < N; n++)
            total += n * WARP + lane < r.experts ? score(values[n]) : 0;
        inverse_total = fast_reciprocal(lanes_sum(total));
        if (r.choice_bias || r.groups > 1) { /* else the logits rank as the scores do */
#pragma unroll
            for (int n = 0; n < N; n++)
                values[n] = score(values[n]) + (r.choice_bias ? r.choice_bias[min(n * WARP + lane, r.experts - 1)] : 0);
        }
    }
    uint32_t keys[N], bar = 0, own_key = ~0u;
#pragma unroll
    for (int n = 0; n < N; n++)
        keys[n] = n * WARP + lane < r.experts ? key_of<N>(values[n], n * WARP + lane) : 0;
    if (!PLAIN && r.groups > 1)
        keep_best_groups(r, keys);
#pragma unroll 1
    for (int n = 0; n < r.used; n++) {
        bar = best_below(keys, bar);
        own_key = lane == n ? bar : own_key;
    }

    choice mine = {number_in<N>(own_key), logit_of(number_in<N>(own_key))};
    if (PLAIN)
        top = as_float(shuffle_from(as_bits(mine.weight), 0));
    mine.weight = lane < r.used ? score(mine.weight) : 0;
    if (r.renormalize)
        mine.weight *= fast_reciprocal(lanes_sum<MOST_USED>(mine.weight) + 1e-20f);
    mine.weight *= r.scale * (r.expert_scale ? r.expert_scale[mine.expert] : 1);
    return mine;
}

OUT_OF_LINE choice choose_among_many(gpu_routing r, const float *products)
{
    return choose_among<MOST_EXPERTS / WARP, false>(r, products);
}

DEVICE choice choose_experts(const gpu_routing &r, int row)
{
    if (r.routes.data) {
        const float *routes = row_of(r.routes, row) + min(lane_index(), r.used - 1);
        return {(int)routes[0], routes[r.used]};
    }
    const float *products = row_of(r.products, row);
    if (r.experts > 8 * WARP)
        return choose_among_many(r, products);
    bool plain = !r.sigmoid && r.renormalize && !r.bias && !r.choice_bias && r.groups <= 1;
    return plain ? choose_among<8, true>(r, products) : choose_among<8, false>(r, products);
}
