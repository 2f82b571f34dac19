/* The ratings of `select`, in tiles whose columns are the keys. cuda/rate_sums.cuh describes the call. */
#pragma once

DEVICE float rate_keys(const uint8_t *keys, const uint8_t *queries, const float *shares, int heads, int size)
{
    int line = lane_index() % 16, pitch = line_pitch(size);
    float sum = 0;
#pragma unroll 1
    for (int head = 0; head < heads; head += 16) {
        float scores[8] = {};
#pragma unroll 1
        for (int at = 0; at < size * 2; at += 32)
            multiply_tiles(scores, tile_operand::load(queries + (head + line) * pitch + at),
                           tile_operand::load(keys + line * pitch + at));
#pragma unroll
        for (int n = 0; n < 8; n++)
            sum = fmaf(shares[head + tile_line(n)], fmaxf(scores[n], 0), sum);
    }
    return sum + shuffle_xor(sum, 16);
}
