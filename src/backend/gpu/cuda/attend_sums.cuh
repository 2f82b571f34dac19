/* Attention's sums on the tensor cores. */
#pragma once

/* A warp's running result for 16 queries. Lane (g, t) holds queries g and g + 8. */
template <int SIZE, int VALUES, int CELLS>
struct attend_warp {
    float top[2] = {NO_SCORE, NO_SCORE}, total[2] = {0, 0};
    float sums[VALUES / 8][4] = {};
    uint32_t shares[CELLS / 8][2];

    /* `first` is the cell at `keys`; query g + 8h sees the cells from seen[h] - window + 1 to seen[h], and as many
     * before those as half h of `ahead` says. */
    template <bool AHEAD = false>
    MEMBER void score(const attend_args &a, const uint8_t *query_line, const uint8_t *keys, int first,
                      const int (&seen)[2], uint32_t ahead = 0)
    {
        int lane = lane_index(), size = SIZE ? SIZE : a.keys.size, pitch = line_pitch(size);
        const uint8_t *key_line = keys + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
        float scores[CELLS / 8][4] = {};
        constexpr int STEPS = !SIZE ? 1 : SIZE % 64 ? SIZE / 16 : 4;
#pragma unroll 1
        for (int start = 0; start < size * 2; start += 32 * STEPS) {
#pragma unroll
            for (int at = 0; at < 32 * STEPS; at += 32) {
                uint32_t q[4], k[4];
                load_matrices<false>(q, query_line + start + at);
#pragma unroll
                for (int n = 0; n < CELLS / 8; n += 2) {
                    load_matrices<false>(k, key_line + n * 8 * pitch + start + at);
                    mma(scores[n], q[0], q[1], q[2], q[3], k[0], k[1]);
                    mma(scores[n + 1], q[0], q[1], q[2], q[3], k[2], k[3]);
                }
            }
        }
        uint32_t reach = a.window ? a.window : 1u << 30;
        float fades[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float best = top[h];
#pragma unroll
            for (int n = 0; n < CELLS / 4; n++) {
                float &s = scores[n / 2][2 * h + n % 2];
                uint32_t age = seen[h] - (first + n / 2 * 8 + lane % 4 * 2 + n % 2);
                s = age < reach + (AHEAD ? ahead >> 16 * h & 0xffff : 0) ? s * (a.scale * LOG2_E) : -INFINITY;
                best = fmaxf(best, s);
            }
            best = lanes_max<4>(best);
            fades[h] = fast_exp2(top[h] - best);
            top[h] = best, total[h] *= fades[h];
#pragma unroll
            for (int n = 0; n < CELLS / 8; n++) {
                float first_share = fast_exp2(scores[n][2 * h] - best), second = fast_exp2(scores[n][2 * h + 1] - best);
                shares[n][h] = halves(first_share, second);
                total[h] += first_share + second;
            }
        }
#pragma unroll
        for (int n = 0; n < VALUES / 2; n++)
            sums[n / 4][n % 4] *= fades[n % 4 / 2];
    }

    MEMBER void add_values(const uint8_t *values, int pitch, int count)
    {
        int lane = lane_index();
        const uint8_t *line = values + lane % 16 * pitch + lane / 16 * 16;
#pragma unroll
        for (int n = 0; n < VALUES / 8; n += 2) {
            if (!SIZE && n % 8 == 0 && n * 8 >= count)
                break;
#pragma unroll
            for (int c = 0; c < CELLS / 8; c += 2) {
                uint32_t v[4];
                load_matrices<true>(v, line + c * 8 * pitch + (SIZE ? n * 16 : min(n * 16, count * 2 - 32)));
                mma(sums[n], shares[c][0], shares[c][1], shares[c + 1][0], shares[c + 1][1], v[0], v[1]);
                mma(sums[n + 1], shares[c][0], shares[c][1], shares[c + 1][0], shares[c + 1][1], v[2], v[3]);
            }
        }
    }

    MEMBER float total_of(int h) const
    {
        return lanes_sum<4>(h ? total[1] : total[0]);
    }

    /* Writes query g + 8h to `run`. */
    MEMBER void put(int h, float all, float *run, int, int first_value, int value_count, int size) const
    {
        int lane = lane_index();
#pragma unroll
        for (int n = 0; n < VALUES / 8; n++) {
            const float(&own)[4] = sums[n];
            if (n * 8 < value_count)
                *(float2 *)(run + first_value + n * 8 + lane % 4 * 2) = {h ? own[2] : own[0], h ? own[3] : own[1]};
        }
        if (first_value == 0 && lane % 4 == 0)
            *(float2 *)(run + size) = {h ? top[1] : top[0], all};
    }
};
