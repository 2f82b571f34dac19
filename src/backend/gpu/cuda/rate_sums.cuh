/* The ratings of `select`, on the tensor cores. */
#pragma once

/* Lane l returns the rating of key l % 16. The keys and the queries are lines of f16 in shared memory; queries and
 * shares are padded with zeros to a multiple of 16 heads. */
DEVICE float rate_keys(const uint8_t *keys, const uint8_t *queries, const float *shares, int heads, int size)
{
    int lane = lane_index(), pitch = line_pitch(size);
    const uint8_t *key_line = keys + lane % 16 * pitch + lane / 16 * 16;
    const uint8_t *query_line = queries + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
    float sums[2] = {}; /* of keys g and g + 8 */
#pragma unroll 1
    for (int head = 0; head < heads; head += 16) {
        float scores[2][4] = {};
#pragma unroll 4
        for (int at = 0; at < size * 2; at += 32) {
            uint32_t k[4], q[4];
            load_matrices<false>(k, key_line + at);
            load_matrices<false>(q, query_line + head * pitch + at);
            mma(scores[0], k[0], k[1], k[2], k[3], q[0], q[1]);
            mma(scores[1], k[0], k[1], k[2], k[3], q[2], q[3]);
        }
#pragma unroll
        for (int n = 0; n < 8; n++)
            sums[n / 2 % 2] =
                fmaf(shares[head + n / 4 * 8 + lane % 4 * 2 + n % 2], fmaxf(scores[n / 4][n % 4], 0), sums[n / 2 % 2]);
    }
    float early = lanes_sum<4>(sums[0]), late = lanes_sum<4>(sums[1]);
    return as_float(shuffle_from(as_bits(lane % 2 ? late : early), lane % 8 * 4 + lane / 8 % 2));
}
