/* Readers turn quantized weights in the file's layout (quant/blocks.h) into bundles. The bytes are transposed first,
 * while they are few. From then on a lane is a line, and a reader is written as for one line. */
#pragma once

#include "backend/cpu/kernels/bundles.h"
#include "quant/blocks.h"
#include "quant/codebooks.h"

/* A packet's worth of LANES lines. */
typedef struct source {
    const uint8_t *at;
    size_t stride;
    int blocks; /* of 32 values */

    /* If the lines are packed, `at` is their first word, which in the file would be at `first_word`. */
    const uint8_t *packed_halves;
    size_t first_word;
    bool packed;
} source;

/* Each line's 16 bytes from `offset` on, as four words. */
INLINE void read_words(source in, size_t offset, vbits words[4])
{
    if (in.packed) {
        UNROLLED_FOR (size_t k = 0; k < 4; k++)
            words[k] = load_bits(in.at + ((offset - in.first_word) / 4 + k) * WORD_BYTES);
        return;
    }
    UNROLLED_FOR (int k = 0; k < 4; k++)
        words[k] = load_quads(in.at + offset + (size_t)k * in.stride, 4 * in.stride);
    transpose_quads(words);
}

/* The first or the last of those, alone. */
INLINE vbits read_one_word(source in, size_t offset, int k)
{
    vbits words[4];
    read_words(in, offset, words);
    return words[k];
}

/* Each byte of the result is byte `index` of its lane. */
INLINE vbits repeat_byte(vbits word, int index)
{
    return pick_bytes(word, (4 * (lane_numbers() & 3) + (uint32_t)index) * 0x01010101u);
}

/* Word k of a block takes a flag for each of its bytes from byte k / 2 of 32 flags. These are their bits. */
INLINE vbits flag_bits(int k)
{
    return splat_bits(0x08040201u << k % 2 * 4);
}

/* ---- From a reader to its kernels ---- */

/* Reads nothing outside the blocks. */
typedef void reader(source in, lanes out);

/* Room for a packet's worth of LANES lines of any type. */
typedef uint8_t spare_lines[LANES][8 * sizeof(block_q8_0)];

/* For lines from `line` on, where there are fewer than LANES. The others become zero. */
void IN_VARIANT(copy_last_lines)(const product *p, int line, int n, spare_lines spare);

INLINE void fill_bundle(reader *read, size_t packet_bytes, const product *p, int line, int n, bundle *out,
                        bool as_stored)
{
    share ahead = share_of(p, line, n, packet_bytes);
    for (int lane = 0; lane < PACKED_LINES; lane += LANES) {
        spare_lines spare;
        source in = {spare[0], sizeof spare[0], blocks_in(p, n)};
        ask_for_lanes(ahead, lane);
        if (line + lane + LANES > p->outputs) {
            IN_VARIANT(copy_last_lines)(p, line + lane, n, spare);
        } else {
            in.stride = p->line_bytes;
            in.at = p->lines + (size_t)(line + lane) * in.stride + (size_t)n * packet_bytes;
        }
        read(in, (lanes){out, lane, as_stored});
    }
}

/* Makes fill_NAME of read_NAME, for `count` of block_NAME in a packet. */
#define FILLER(name, count)                                                                                            \
    static void fill_##name(const product *p, int line, int n, bundle *out, bool as_stored)                            \
    {                                                                                                                  \
        fill_bundle(read_##name, (count) * sizeof(block_##name), p, line, n, out, as_stored);                          \
    }

/* NULL for a type that codebook_blocks.c does not read. */
const type_kernels *IN_VARIANT(codebook_kernels)(quant_type type);
