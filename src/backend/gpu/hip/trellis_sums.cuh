/* A warp's sums for 16 outputs and `count` items, with codes and inputs as f16.
 *
 * add_run takes the items' inputs in shared memory, and read(half, states), which gives the lane's states for each
 * half of the run. store takes the place of output g of the first item. */
#pragma once

#include "backend/gpu/kernels/trellis_codes.cuh"

/* The first or the second eight inputs of the lane's slab, for output g or g + 8. */
DEVICE uint4 eight_codes(const lane_codes &codes, int output, int eight)
{
    const uint32_t *own = codes + 2 * output + eight;
    return {own[0], own[4], own[8], own[12]};
}

/* For a few items, by dot instructions. Each lane of a quad keeps the sums of its own slabs. */
template <int COLUMNS>
struct item_sums {
    float sums[COLUMNS][2] = {};

    MEMBER void multiply(const lane_codes &codes, const uint8_t *items, int count)
    {
#pragma unroll
        for (int item = 0; item < COLUMNS; item++) {
            if (item && item >= count)
                break;
            const uint4 *x = (const uint4 *)(items + item * TRELLIS_ITEM_PITCH) + lane_index() % 4 * 2;
#pragma unroll
            for (int n = 0; n < 4; n++) {
                uint4 eight = eight_codes(codes, n % 2, n / 2);
                const uint32_t words[4] = {eight.x, eight.y, eight.z, eight.w};
                sums[item][n % 2] = dot_halves(words, x[n / 2], sums[item][n % 2]);
            }
        }
    }

    MEMBER void store(float *to, int pitch, int count) const
    {
#pragma unroll
        for (int n = 0; n < 2 * COLUMNS; n++) {
            float all = lanes_sum<4>(sums[n / 2][n % 2]);
            if (n / 2 < count && lane_index() % 4 == 0)
                to[n / 2 * pitch + n % 2 * 8] = all;
        }
    }
};

/* For many, in tiles. Lane (h, r) fetches output r of slabs 2h and 2h + 1 from the lanes that have decoded them. */
template <>
struct item_sums<GEMM_ROWS> {
    static constexpr int GROUPS = GEMM_ROWS / 16, SLAB_BYTES = TRELLIS_SIDE * 2;
    float sums[GROUPS][8] = {};

    MEMBER void multiply(const lane_codes &codes, const uint8_t *items, int count)
    {
        int lane = lane_index();
#pragma unroll
        for (int step = 0; step < 4; step++) {
            int source = lane % 8 * 4 + lane / 16 * 2 + step / 2;
            auto fetch = [&](uint32_t top, uint32_t bottom) {
                top = shuffle_from(top, source), bottom = shuffle_from(bottom, source);
                return lane & 8 ? bottom : top;
            };
            uint4 a = eight_codes(codes, 0, step % 2), b = eight_codes(codes, 1, step % 2);
            tile_operand lines =
                tile_operand::from_lanes({fetch(a.x, b.x), fetch(a.y, b.y), fetch(a.z, b.z), fetch(a.w, b.w)});
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                if (group && group * 16 >= count)
                    break;
                const uint8_t *x = items + (group * 16 + lane % 16) * TRELLIS_ITEM_PITCH + step * 16;
                multiply_tiles(sums[group], lines, tile_operand::load(x, 2 * SLAB_BYTES));
            }
        }
    }

    MEMBER void store(float *to, int pitch, int count) const
    {
#pragma unroll
        for (int n = 0; n < 8 * GROUPS; n++) {
            int item = n / 8 * 16 + lane_index() % 16;
            if (item < count)
                to[item * pitch + tile_line(n % 8) - lane_index() / 4] = sums[n / 8][n % 8];
        }
    }
};

template <int COLUMNS>
struct half_sums {
    static constexpr int RUN_BYTES = trellis_run_bytes(false, false);
    int count;
    trellis_codebook codebook;
    item_sums<COLUMNS> sums = {};

    template <typename Read>
    MEMBER void add_run(const uint8_t *items, Read read)
    {
#pragma unroll 1
        for (int half = 0; half < 2; half++) {
            lane_states states;
            lane_codes codes;
            read(half, states);
            decode_states(codebook, states, codes);
            sums.multiply(codes, items + half * (TRELLIS_RUN_BYTES / 2), count);
        }
    }

    MEMBER void store(float *to, int pitch) const
    {
        sums.store(to, pitch, count);
    }
};

template <int COLUMNS, bool USUAL, typename Block>
DEVICE void multiply_band(Block &block, const trellis_part &part, int count)
{
    block.template multiply<USUAL>(half_sums<COLUMNS>{count, USUAL ? CODEBOOK_MUL1 : part.form.codebook});
}
