/* What a norm's gain and RoPE do to one value of a head. */
#pragma once

#include "backend/gpu/kernels/common.cuh"

/* The angle is position * frequency taken exactly: the product's rounding error rejoins it after the reduction. */
DEVICE void rope_angle(int position, float frequency, float *sine, float *cosine)
{
    float product = (float)position * frequency, error = fmaf((float)position, frequency, -product);
    float turns = rintf(product * 0.15915494309f);
    fast_sincos(fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, product)) + error, sine, cosine);
}

/* A value of a head is own * x[i] + other * x[partner], but for the norm's factor. None of this needs the head. */
struct head_value {
    float own, other;
    int partner;

    MEMBER void plan(const attend_args &a, const gpu_norm &n, int position, int i)
    {
        int pairs = position < 0 ? 0 : a.rope_pairs, r = i - a.rope_offset;
        bool turns = r >= 0 && r < 2 * pairs;
        partner = turns ? a.rope_offset + (a.rope_adjacent ? r ^ 1 : r < pairs ? r + pairs : r - pairs) : i;
        own = n.gain && i < n.width ? n.gain[i] : 1;
        other = n.gain && partner < n.width ? n.gain[partner] : 1;
        float frequency = turns ? a.frequencies[a.rope_adjacent ? r / 2 : r < pairs ? r : r - pairs] : 0, sine, cosine;
        rope_angle(position, frequency, &sine, &cosine);
        settle(own *= turns ? a.rope_magnitude * cosine : 1);
        settle(other *= turns ? a.rope_magnitude * (partner > i ? -sine : sine) : 0);
    }
};
