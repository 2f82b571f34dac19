/* Attention's sums in tiles whose columns are the queries. The scores of a query then stay in two lanes, which use them
 * as they are for the product with the values. */
#pragma once

/* A warp's running result for 16 queries. Lane (h, r) holds query r. */
template <int SIZE, int VALUES, int CELLS>
struct attend_warp {
    float top = NO_SCORE, total = 0;
    float sums[VALUES / 16][8] = {};
    uint4 shares[CELLS / 16];

    /* `query_line` has half h of query r. `first` is the cell at `keys`. Query g + 8n sees the cells from
     * seen[n] - window + 1 to seen[n], and as many before those as half n of `ahead` says, as lane 4g has them. */
    template <bool AHEAD = false>
    MEMBER void score(const attend_args &a, const uint8_t *query_line, const uint8_t *keys, int first,
                      const int (&seen)[2], uint32_t ahead = 0)
    {
        int lane = lane_index(), size = SIZE ? SIZE : a.keys.size, pitch = line_pitch(size);
        float scores[CELLS / 16][8] = {};
        constexpr int STEPS = SIZE && CELLS == 16 ? 4 : 1;
#pragma unroll STEPS
        for (int at = 0; at < size * 2; at += 32) {
            tile_operand queries = tile_operand::load(query_line - lane / 16 * 16 + at);
#pragma unroll
            for (int c = 0; c < CELLS / 16; c++)
                multiply_tiles(scores[c], tile_operand::load(keys + (c * 16 + lane % 16) * pitch + at), queries);
        }
        uint32_t early = shuffle_from((uint32_t)seen[0], lane % 8 * 4);
        uint32_t late = shuffle_from((uint32_t)seen[1], lane % 8 * 4);
        uint32_t reach = a.window ? a.window : 1u << 30, first_age = (lane & 8 ? late : early) - first;
        if (AHEAD)
            reach += shuffle_from(ahead, lane % 8 * 4) >> (lane & 8) * 2 & 0xffff;
        float best = top;
#pragma unroll
        for (int n = 0; n < CELLS / 2; n++) {
            float &s = scores[n / 8][n % 8];
            s = first_age - (n / 8 * 16 + tile_line(n % 8)) < reach ? s * (a.scale * LOG2_E) : -INFINITY;
            best = fmaxf(best, s);
        }
        best = fmaxf(best, shuffle_xor(best, 16));
        float fade = fast_exp2(top - best);
        top = best, total *= fade;
#pragma unroll
        for (int c = 0; c < CELLS / 16; c++) {
            auto pair = [&](int n) {
                float first_share = fast_exp2(scores[c][n] - best), second = fast_exp2(scores[c][n + 1] - best);
                total += first_share + second;
                return halves(first_share, second);
            };
            shares[c] = {pair(0), pair(2), pair(4), pair(6)};
        }
#pragma unroll
        for (int n = 0; n < VALUES / 2; n++)
            sums[n / 8][n % 8] *= fade;
    }

    /* A line is one value of 16 cells, in the order in which the lanes hold their shares. */
    MEMBER void add_values(const uint8_t *values, int pitch, int count)
    {
#pragma unroll
        for (int c = 0; c < CELLS / 16; c++) {
            tile_operand queries = tile_operand::from_lanes(shares[c]);
#pragma unroll
            for (int v = 0; v < VALUES / 16; v++) {
                if (!SIZE && v * 16 >= count)
                    break;
                const uint8_t *first = values + c * 16 * pitch + (v * 16 + lane_index() % 16) * 2;
                auto of_cell = [&](int n) { return (uint32_t) * (const uint16_t *)(first + tile_line(n) * pitch); };
                auto pair = [&](int n) { return of_cell(n) | of_cell(n + 1) << 16; };
                multiply_tiles(sums[v], tile_operand::from_lanes({pair(0), pair(2), pair(4), pair(6)}), queries);
            }
        }
    }

    /* Of the queries that `put` takes with the same `eight`. */
    MEMBER float total_of(int) const
    {
        return total + shuffle_xor(total, 16);
    }

    /* Writes the first or the second eight queries. Lane 4g's `run` is for query g, and runs are `pitch` apart. */
    MEMBER void put(int eight, float all, float *run, int pitch, int first_value, int value_count, int size) const
    {
        int lane = lane_index();
        if (lane / 8 % 2 != eight)
            return;
        run += (lane % 8 - lane / 4) * pitch;
#pragma unroll
        for (int n = 0; n < VALUES / 2; n++)
            if (n / 8 * 16 < value_count)
                run[first_value + n / 8 * 16 + tile_line(n % 8)] = sums[n / 8][n % 8];
        if (first_value == 0 && lane < 16)
            *(float2 *)(run + size) = {top, all};
    }
};
