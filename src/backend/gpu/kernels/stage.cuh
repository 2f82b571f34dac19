/* A tile's strip on its way from global to shared memory, and from there to the tensor cores. */
#pragma once

#include "backend/gpu/kernels/unpack.cuh"

/* A stage is a run of 16-byte pieces with no gaps, staged_pitch bytes for each line. Lane l copies pieces l, l + 32...
 */
struct strip_pieces {
    int line_bytes, in_line, count, last_line, padded_run;

    MEMBER strip_pieces(const gpu_matrix &w, int lines)
        : line_bytes(w.line_bytes), in_line(staged_pitch(w.type, w.strip_bytes) / 16),
          count(in_line * staged_lines(w.strip_bytes)), last_line(lines - 1),
          padded_run(strip_is_padded(w.strip_bytes) ? in_line / 4 : 0)
    {
    }

    /* The most pieces that a lane has, with any of the types. */
    BOTH_SIDES int most_each(uint64_t types)
    {
        uint64_t wider = types & ~TYPE_BIT(QUANT_Q4_K);
        return !wider ? 5 : wider == TYPE_BIT(QUANT_Q5_K) ? 6 : wider == TYPE_BIT(QUANT_Q6_K) ? 8 : 10;
    }

    /* Of this lane's nth piece, from the strip of the first line. Lines past the last repeat it. */
    MEMBER int offset(int n) const
    {
        int piece = n * WARP + lane_index(), line = quotient(piece, in_line), within = piece - line * in_line;
        if (padded_run)
            within -= (within >= padded_run) + (within >= 2 * padded_run) + (within >= 3 * padded_run);
        return min(line, last_line) * line_bytes + within * 16;
    }
};

/* Pieces are aligned, so a line's strip starts as far into its room as its address is past a multiple of 16. */
template <bool ALIGNED = false>
DEVICE const void *piece_at(const uint8_t *strip, int offset)
{
    return (const void *)((uintptr_t)(strip + (uint32_t)offset) & ~(uintptr_t)(ALIGNED ? 0 : 15));
}

template <bool ALIGNED = false>
DEVICE void copy_piece(uint8_t *lane_room, const uint8_t *strip, int n, int offset, int count)
{
    if ((n + 1) * WARP <= count || n * WARP + lane_index() < count)
        copy_async(lane_room + n * WARP * 16, piece_at<ALIGNED>(strip, offset));
}

/* A constant that is a normal f16, twice. */
DEVICE uint32_t both_halves(float value)
{
    uint32_t bits = as_bits(value);
    return ((bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - 0x38000000) >> 13) * 0x10001;
}

/* Byte n, less `bias`, in both halves. */
DEVICE uint32_t small_scale(uint32_t bytes, int n, float bias)
{
    return halves_subtract(permute(bytes, 0x64646464, 0x4040 + n * 0x0101), both_halves(1024 + bias));
}

/* Lane t's 64 values of one line's strip, as two blocks that must still be multiplied by `factor`.
 *
 * The most used types have a quicker form than unpack's. A code with zeros above it is a subnormal f16, so one fused
 * multiply-add makes a weight of it, if the scale is huge and the result tiny. Leaving the strip's own scale out, as
 * the factor, keeps both in range. */
template <int TYPE>
struct lane_strip {
    static constexpr int PIECES = 0; /* in a stage, where it pays to know at compile time */
    static constexpr bool BLOCKS_SHARE_BYTES = false;
    static constexpr float factor = 1;
    const uint8_t *strip;
    const gpu_codebooks *books;

    MEMBER lane_strip(const uint8_t *staged, const gpu_codebooks *codebooks) : strip(staged), books(codebooks)
    {
    }

    MEMBER void block(int which, halves32 &out) const
    {
        unpack<TYPE>(strip, 2 * (lane_index() % 4) + which, books, out);
    }
};

template <bool FIVE_BITS>
struct k_lane_strip {
    static constexpr int PIECES = FIVE_BITS ? 176 : 144;
    static constexpr bool BLOCKS_SHARE_BYTES = true;
    float factor;
    const uint8_t *strip;
    uint32_t scales[2], offsets[2];

    MEMBER k_lane_strip(const uint8_t *staged, const gpu_codebooks *) : strip(staged)
    {
        int t = lane_index() % 4;
        uint32_t head[4];
        load_aligned(strip, head);

        float d = low_half(head[0]), m = high_half(head[0]);
        float unit = fmaxf(fmaxf(fabsf(d), fabsf(m) * 0x1p-8f), 0x1p-40f), inverse = fast_reciprocal(unit);
        factor = unit * 0x1p14f;
#pragma unroll
        for (int which = 0; which < 2; which++) {
            float2 small = k_scale_and_min(head, 2 * t + which);
            float scale = d * inverse * (which && !FIVE_BITS ? 0x1p6f : 0x1p10f) * small.x;
            float offset = m * inverse * -0x1p-14f * small.y;
            scales[which] = halves(scale, scale), offsets[which] = halves(offset, offset);
        }
    }

    MEMBER void block(int which, halves32 &out) const
    {
        uint32_t words[8], top[8];
        load_aligned(strip + (FIVE_BITS ? 48 : 16) + lane_index() % 4 * 32, words);
        if (FIVE_BITS)
            load_aligned(strip + 16, top);
#pragma unroll
        for (int w = 0; w < 8; w++) {
            uint32_t mask = which ? 0x00f000f0 : 0x000f000f, even = words[w] & mask, odd = words[w] >> 8 & mask;
            if (FIVE_BITS) {
                uint32_t high = funnel_right(top[w], top[w], 2 * (lane_index() % 4) + which - 4) & 0x10 * EACH_BYTE;
                uint32_t codes = nibbles(words[w], which) | high;
                even = permute(codes, 0, 0x4240), odd = permute(codes, 0, 0x4341);
            }
            out[2 * w] = halves_fma(even, scales[which], offsets[which]);
            out[2 * w + 1] = halves_fma(odd, scales[which], offsets[which]);
        }
    }
};

template <>
struct lane_strip<QUANT_Q4_K> : k_lane_strip<false> {
    using k_lane_strip::k_lane_strip;
};

template <>
struct lane_strip<QUANT_Q5_K> : k_lane_strip<true> {
    using k_lane_strip::k_lane_strip;
};

/* A block is aligned to two bytes only. The shifts that bring its fields into place also take the skew out. */
template <>
struct lane_strip<QUANT_Q6_K> {
    static constexpr int PIECES = 240;
    static constexpr bool BLOCKS_SHARE_BYTES = true;
    float factor;
    const uint32_t *aligned;
    uint32_t shift, scales; /* a byte for each 16 values, plus 128 */

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *)
    {
        int t = lane_index() % 4;
        uint32_t skew = (uint32_t)(uintptr_t)strip & 2;
        aligned = (const uint32_t *)(strip - skew), shift = skew * 8 + t % 2 * 4;
        scales = funnel_right(aligned[48 + t], aligned[49 + t], skew * 8) ^ 128 * EACH_BYTE;
        factor = low_half(load_16(strip + 208)) * 0x1p16f;
    }

    MEMBER void block(int which, halves32 &out) const
    {
        int t = lane_index() % 4;
        const uint32_t *low = aligned + t / 2 * 16 + 8 * which, *high = aligned + 32 + t / 2 * 8;
#pragma unroll
        for (int w = 0; w < 8; w++) {
            uint32_t small = small_scale(scales, 2 * which + w / 4, 128);
            uint32_t scale = halves_multiply(small, both_halves(0x1p8f));
            uint32_t offset = halves_multiply(small, both_halves(-0x1p-11f));
            uint32_t top = funnel_right(high[w], high[w + 1], shift) << (4 - 2 * which);
            uint32_t codes = blend(15 * EACH_BYTE, funnel_right(low[w], low[w + 1], shift), top & 0x30 * EACH_BYTE);
            out[2 * w] = halves_fma(permute(codes, 0, 0x4240), scale, offset);
            out[2 * w + 1] = halves_fma(permute(codes, 0, 0x4341), scale, offset);
        }
    }
};

/* With three bits, the code in an odd byte is within a subnormal's reach where it lies. */
template <>
struct lane_strip<QUANT_Q3_K> {
    static constexpr int PIECES = 144;
    static constexpr bool BLOCKS_SHARE_BYTES = true;
    float factor;
    const uint32_t *aligned;
    uint32_t skew_bits, scales; /* a byte for each 16 values, plus 32 */

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *)
    {
        int t = lane_index() % 4;
        uint32_t skew = (uint32_t)(uintptr_t)strip & 2;
        aligned = (const uint32_t *)(strip - skew), skew_bits = skew * 8;
        uint32_t low = funnel_right(aligned[24 + t % 2], aligned[25 + t % 2], skew_bits + t / 2 * 4);
        uint32_t high = funnel_right(aligned[26], aligned[27], skew_bits + 2 * t);
        scales = (low & 15 * EACH_BYTE) | (high << 4 & 0x30 * EACH_BYTE);
        factor = low_half(load_16(strip + 108)) * 0x1p14f;
    }

    MEMBER void block(int which, halves32 &out) const
    {
        int t = lane_index() % 4;
        const uint32_t *pairs = aligned + 8 + t / 2 * 8;
#pragma unroll
        for (int w = 0; w < 8; w++) {
            uint32_t small = small_scale(scales, 2 * which + w / 4, 32);
            uint32_t offset = halves_multiply(small, both_halves(-0x1p-12f));
            uint32_t low = funnel_right(pairs[w], pairs[w + 1], skew_bits + t % 2 * 4 + 2 * which);
            uint32_t high = funnel_right(aligned[w], aligned[w + 1], skew_bits + 2 * t) << (2 - which);
            uint32_t codes = blend(3 * EACH_BYTE, low, high);
            out[2 * w] = halves_fma(codes & 0x00070007, halves_multiply(small, both_halves(0x1p10f)), offset);
            out[2 * w + 1] = halves_fma(codes & 0x07000700, halves_multiply(small, both_halves(4)), offset);
        }
    }
};

#if HAS_MMA /* only NVIDIA's permute repeats a top bit */
/* Each half of the codebook is looked up as sizes. Those are below 128, so an index into the other half gives 0. */
template <>
struct lane_strip<QUANT_IQ4_XS> {
    static constexpr int PIECES = 176;
    static constexpr bool BLOCKS_SHARE_BYTES = false;
    float factor;
    const uint2 *codes;
    uint32_t smalls;             /* of the two blocks, as halves */
    uint32_t positive, negative; /* the first word of each half of the codebook */

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *)
        : codes((const uint2 *)strip + 1 + lane_index() % 4 * 4)
    {
        int t = lane_index() % 4;
        uint2 head = *(const uint2 *)strip;
        uint32_t low = permute(head.y, 0, 0x4440 + t) * 0x1001, high = (head.x >> (16 + 4 * t) & 15) * 0x40010;
        smalls = halves_subtract((low & 0x000f000f) | (high & 0x00300030) | both_halves(1024), both_halves(1024 + 32));
        factor = low_half(head.x) * 0x1p14f;
        uint32_t zero = (uint32_t)(uintptr_t)strip % 2; /* a constant would be moved to a register before every use */
        positive = 0x26190d01 + zero, negative = 0x4153687f + zero;
    }

    /* The values of four indices, plus 128. */
    MEMBER uint32_t look_up_four(uint32_t indices) const
    {
        return 128 * EACH_BYTE + permute(positive, 0x71594535, indices ^ 0x8888) -
               permute(negative, 0x0a162331, indices);
    }

    MEMBER void block(int which, halves32 &out) const
    {
        uint32_t small = permute(smalls, 0, which ? 0x3232 : 0x1010);
        uint32_t scale = halves_multiply(small, both_halves(0x1p10f));
        uint32_t offset = halves_multiply(small, both_halves(-0x1p-7f));
#pragma unroll
        for (int n = 0; n < 8; n++) {
            uint2 words = codes[2 * which + n / 4];
            uint32_t values = look_up_four(permute(n / 2 % 2 ? words.y : words.x, 0, n % 2 ? 0x31 : 0x20));
            out[n] = halves_fma(permute(values, 0, 0x4240), scale, offset);
            out[8 + n] = halves_fma(permute(values, 0, 0x4341), scale, offset);
        }
    }
};
#endif

/* Moved to an f16's fields, a code is 2^14 times too small. The factor is the largest scale in the line's strip. */
template <>
struct lane_strip<QUANT_MXFP4> {
    static constexpr int PIECES = 176;
    static constexpr bool BLOCKS_SHARE_BYTES = false;
    float factor;
    const uint8_t *blocks;
    uint32_t scales[2];

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *) : blocks(strip + lane_index() % 4 * 34)
    {
        uint32_t top = max(blocks[0], blocks[17]);
        top = max(top, shuffle_xor(top, 1));
        top = max(top, shuffle_xor(top, 2));
        factor = 0.5f * as_float(top << 23);
#pragma unroll
        for (int which = 0; which < 2; which++)
            scales[which] = max(30 + (int)blocks[17 * which] - (int)top, 0) * 0x04000400;
    }

    MEMBER void block(int which, halves32 &out) const
    {
        uint32_t words[4];
        load_words(blocks + 17 * which + 1, words);
#pragma unroll
        for (int w = 0; w < 8; w++) {
            uint32_t word = words[w % 4];
            uint32_t fields = blend(128 * EACH_BYTE, w < 4 ? word << 4 : word, w < 4 ? word << 1 : word >> 3);
            out[2 * w] = halves_multiply(fields << 8 & 0x8e008e00, scales[which]);
            out[2 * w + 1] = halves_multiply(fields & 0x8e008e00, scales[which]);
        }
    }
};

/* One multiplication moves two signs to where a pair of halves has them. */
template <>
struct lane_strip<QUANT_IQ3_XXS> {
    static constexpr int PIECES = 144;
    static constexpr bool BLOCKS_SHARE_BYTES = false;
    float factor;
    const uint32_t *book;
    uint32_t indices[4], tails[2];

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *books) : book(books->iq3_xxs)
    {
        load_words(strip + 2 + lane_index() % 4 * 16, indices);
        load_words(strip + 66 + lane_index() % 4 * 8, tails);
        factor = low_half(load_16(strip)) * 0x1p12f;
    }

    MEMBER void block(int which, halves32 &out) const
    {
        float small = fmaf((float)(tails[which] >> 28), 0x1p11f, 0x1p10f);
        uint32_t scale = halves(small, small);
#pragma unroll
        for (int n = 0; n < 8; n++) {
            uint32_t sizes = load_constant(book + permute(indices[2 * which + n / 4], 0, 0x4440 + n % 4));
            uint32_t seven = tails[which] >> n / 2 * 7 & 127, signs = seven + count_bits(seven) * 128;
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                uint32_t negative = signs * (0x20008000u >> (n % 2 * 4 + odd)) & 0x80008000;
                out[2 * n + odd] =
                    halves_multiply(odd ? permute(sizes, 0, 0x4341) : sizes & 0x00ff00ff, scale ^ negative);
            }
        }
    }
};
