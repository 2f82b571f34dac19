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

/* Finding the experts is on the way from the router to their weights, so all that only `weigh` needs is left to it. */
struct ranking {
    int expert;
    float top, inverse_total; /* of a softmax over all experts, if one is needed */

    static MEMBER float logit(const gpu_routing &r, float product, int number)
    {
        return fmaf(product, r.logit_scale, r.bias ? r.bias[number] : 0);
    }

    MEMBER float score(const gpu_routing &r, float of_logit) const
    {
        float power = fast_exp2((r.sigmoid ? -of_logit : of_logit - top) * LOG2_E);
        return r.sigmoid ? fast_reciprocal(1 + power) : power * inverse_total;
    }

    MEMBER choice weigh(const gpu_routing &r, int row) const
    {
        int lane = lane_index();
        if (r.routes.data)
            return {expert, row_of(r.routes, row)[r.used + min(lane, r.used - 1)]};
        float scale = r.scale * (r.expert_scale ? r.expert_scale[expert] : 1);
        float own = logit(r, row_of(r.products, row)[expert], expert), first = as_float(shuffle_from(as_bits(own), 0));
        ranking whole = {expert, needs_whole_softmax(&r) ? top : first, inverse_total};
        float weight = lane < r.used ? whole.score(r, own) : 0;
        if (r.renormalize)
            weight *= fast_reciprocal(lanes_sum<MOST_USED>(weight) + 1e-20f);
        return {expert, weight * scale};
    }
};

/* The first `count` choices. USUAL has only the code for is_usual_routing. */
template <int N, bool USUAL>
DEVICE ranking rank_among(const gpu_routing &r, const float *products, int count)
{
    int lane = lane_index();
    auto number = [&](int n) { return min(n * WARP + lane, r.experts - 1); };
    float values[N];
    ranking mine = {0, 0, 1};
#pragma unroll
    for (int n = 0; n < N; n++)
        values[n] = USUAL ? products[number(n)] * r.logit_scale : ranking::logit(r, products[number(n)], number(n));
    if (!USUAL && needs_whole_softmax(&r)) {
        float largest = values[0], total = 0;
#pragma unroll
        for (int n = 1; n < N; n++)
            largest = fmaxf(largest, values[n]);
        mine.top = lanes_max(largest);
#pragma unroll
        for (int n = 0; n < N; n++)
            total += n * WARP + lane < r.experts ? mine.score(r, values[n]) : 0;
        mine.inverse_total = fast_reciprocal(lanes_sum(total));
    }
    if (r.choice_bias || (!USUAL && r.groups > 1)) { /* else the logits rank as the scores do */
#pragma unroll
        for (int n = 0; n < N; n++)
            values[n] = (USUAL ? sigmoid(values[n]) : mine.score(r, values[n])) +
                        (USUAL || r.choice_bias ? r.choice_bias[number(n)] : 0);
    }
    uint32_t keys[N], bar = 0, own_key = ~0u;
#pragma unroll
    for (int n = 0; n < N; n++)
        keys[n] = n * WARP + lane < r.experts ? key_of<N>(values[n], n * WARP + lane) : 0;
    if (!USUAL && r.groups > 1)
        keep_best_groups(r, keys);
#pragma unroll 1
    for (int n = 0; n < count; n++) {
        bar = best_below(keys, bar);
        own_key = lane == n ? bar : own_key;
    }
    mine.expert = number_in<N>(own_key);
    return mine;
}

OUT_OF_LINE ranking rank_unusually(gpu_routing r, const float *products, int count)
{
    return r.experts > 8 * WARP ? rank_among<MOST_EXPERTS / WARP, false>(r, products, count)
                                : rank_among<8, false>(r, products, count);
}

template <bool ANY_ROUTING = true>
DEVICE ranking rank_experts(const gpu_routing &r, int row, int count)
{
    if (r.routes.data)
        return {(int)row_of(r.routes, row)[min(lane_index(), r.used - 1)]};
    const float *products = row_of(r.products, row);
    if constexpr (ANY_ROUTING) {
        if (!is_usual_routing(&r))
            return rank_unusually(r, products, count);
    }
    return rank_among<8, true>(r, products, count);
}

DEVICE choice choose_experts(const gpu_routing &r, int row)
{
    return rank_experts(r, row, r.used).weigh(r, row);
}

/* For a block that will choose once it has waited. */
DEVICE void prefetch_routing(const gpu_routing &r)
{
    prefetch_range(r.bias, r.experts * 4);
    prefetch_range(r.choice_bias, r.experts * 4);
    prefetch_range(r.expert_scale, r.experts * 4);
}
