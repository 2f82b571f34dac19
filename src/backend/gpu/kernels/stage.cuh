/* A tile's strip on its way from global to shared memory, and from there to the tensor cores. */
#pragma once

#include "backend/gpu/kernels/unpack.cuh"

/* A stage is a run of 16-byte pieces with no gaps, staged_pitch bytes for each line. Lane l copies pieces l, l + 32...
 */
struct strip_pieces {
    static constexpr int MOST_EACH = 10;
    int line_bytes, in_line, count, last_line, padded_run;

    MEMBER strip_pieces(const gpu_matrix &w, int lines)
        : line_bytes(w.line_bytes), in_line(staged_pitch(w.type, w.strip_bytes) / 16),
          count(in_line * staged_lines(w.strip_bytes)), last_line(lines - 1),
          padded_run(strip_is_padded(w.strip_bytes) ? in_line / 4 : 0)
    {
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
DEVICE void copy_piece(uint8_t *lane_room, const uint8_t *strip, int n, int offset, int count)
{
    if ((n + 1) * WARP <= count || n * WARP + lane_index() < count)
        copy_async(lane_room + n * WARP * 16,
                   (const void *)((uintptr_t)(strip + (uint32_t)offset) & ~(uintptr_t)(ALIGNED ? 0 : 15)));
}

/* Lane t's 64 values of one line's strip, as two blocks that must still be multiplied by `factor`.
 *
 * The common K-quants have a quicker form than unpack's. A code with zeros above it is a subnormal f16, so one fused
 * multiply-add makes a weight of it, if the scale is huge and the result tiny. Leaving the strip's own scale out, as
 * the factor, keeps both in range. */
template <int TYPE>
struct lane_strip {
    static constexpr int PIECES = 0; /* in a stage, where it pays to know at compile time */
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

/* A block is aligned to two bytes only. Its fields are joined in aligned words, and the skew goes in the last step. */
template <>
struct lane_strip<QUANT_Q6_K> {
    static constexpr int PIECES = 240;
    float factor;
    const uint32_t *aligned;
    uint32_t scales, even_bytes;

    MEMBER lane_strip(const uint8_t *strip, const gpu_codebooks *)
    {
        int t = lane_index() % 4;
        uint32_t skew = (uint32_t)(uintptr_t)strip & 2;
        aligned = (const uint32_t *)(strip - skew);
        scales = funnel_right(aligned[48 + t], aligned[49 + t], skew * 8);
        factor = low_half(load_16(strip + 208)) * 0x1p16f;
        even_bytes = 0x8280 + skew * 0x0101; /* the top bit of a code supplies the zeros */
    }

    MEMBER void block(int which, halves32 &out) const
    {
        uint32_t codes[9];
#pragma unroll
        for (int w = 0; w < 9; w++) {
            int t = lane_index() % 4;
            uint32_t top = aligned[32 + t / 2 * 8 + w],
                     high = funnel_right(top, top, t % 2 * 4 + which * 2 - 4) & 0x30 * EACH_BYTE;
            codes[w] = nibbles(aligned[t / 2 * 16 + 8 * which + w], t % 2) | high;
        }
#pragma unroll
        for (int w = 0; w < 16; w++) {
            float small = (float)(int8_t)(scales >> (2 * which + w / 8) * 8);
            out[w] = halves_fma(permute(codes[w / 2], codes[w / 2 + 1], even_bytes + w % 2 * 0x0101),
                                halves(small * 0x1p8f, small * 0x1p8f), halves(small * -0x1p-11f, small * -0x1p-11f));
        }
    }
};
