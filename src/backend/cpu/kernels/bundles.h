/* A bundle is a packet's worth of PACKED_LINES lines of quantized weights, with a lane for each line. Packed weights
 * lie in bundles. Those in the file's layout are turned into one as they are read. Both then meet the same
 * arithmetic, so a sum's bits depend neither on where its weights lie nor on the rows beside it. */
#pragma once

#include "backend/cpu/kernels/dots.h"

enum { WORD_BYTES = 4 * PACKED_LINES }; /* four codes of each line */

/* A bundle whose codes are bytes. Unless the format is fine, only even groups need a scale and an offset. */
typedef struct bundle {
    alignas(ALIGNMENT) uint32_t codes[PACKET_VALUES / 4][PACKED_LINES];
    float scale[16][PACKED_LINES], offset[16][PACKED_LINES];
} bundle;

/* LANES lines of a bundle, to be filled in. */
typedef struct lanes {
    bundle *of;
    int first;
    bool as_stored; /* for packing: codes are not made ready for the dot instruction */
} lanes;

INLINE void put_word(lanes out, int index, vbits codes)
{
    store_bits(&out.of->codes[index][out.first], codes);
}

INLINE void put_codes(lanes out, int g, const vbits words[4])
{
    UNROLLED_FOR (int k = 0; k < 4; k++)
        put_word(out, 4 * g + k, words[k]);
}

/* Gives group `g` the word `formula` for each k. */
#define PUT_CODES(out, g, formula)                                                                                     \
    do {                                                                                                               \
        vbits codes_[4];                                                                                               \
        UNROLLED_FOR (int k = 0; k < 4; k++)                                                                           \
            codes_[k] = (formula);                                                                                     \
        put_codes(out, g, codes_);                                                                                     \
    } while (0)

INLINE void put_scale(lanes out, int g, vfloat scale, vfloat offset)
{
    store(&out.of->scale[g][out.first], scale);
    store(&out.of->offset[g][out.first], offset);
}

INLINE int blocks_in(const product *p, int n)
{
    return MIN(PACKET_VALUES, p->inputs - n * PACKET_VALUES) / 32;
}

/* ---- Asking ahead ----
 * A core reads four streams of memory faster than one: by 10 to 20 % on Zen 3, and more on Sapphire Rapids. So while
 * few rows go through one stretch of a matrix, each bundle asks for its share of the next stretch: a piece in each
 * quarter. Where there is a filler it asks for the first eighths of each piece and the tile for the others, so that
 * memory never rests.
 *
 * Zen 5 reads one stream about 10 % faster than four. With `one_stream` the four pieces follow one another. */
enum { STREAMS = 4, FILLER_EIGHTHS = 5, LEAST_STRETCH_BYTES = 16 << 10, MOST_STRETCH_BYTES = 128 << 10 };
enum { ONE_STREAM_LEAD_BYTES = 8 << 10 };

typedef struct share {
    uintptr_t first;
    size_t apart, piece_bytes; /* no bytes if there is no next stretch, or if the product is tiled */
} share;

/* Of the lines' byte `offset`. Past their end it is that of the next matrix, or 0. */
INLINE uintptr_t address_ahead(const product *p, size_t offset)
{
    return offset < (size_t)(p->end - p->lines) ? (uintptr_t)p->lines + offset : (uintptr_t)p->next;
}

/* For stretches of whole lines. */
INLINE share share_of(const product *p, int line, int n, size_t packet_bytes)
{
    size_t lines = PACKED_LINES, least_bytes = p->one_stream ? ONE_STREAM_LEAD_BYTES : LEAST_STRETCH_BYTES;
    while (lines < (size_t)p->outputs && lines * p->line_bytes < least_bytes)
        lines *= 2;
    size_t within = (size_t)line & (lines - 1), next = ((size_t)line - within + lines) * p->line_bytes;
    size_t done = within * p->line_bytes + (size_t)n * PACKED_LINES * packet_bytes;
    uintptr_t start = address_ahead(p, next);
    if (p->tiled || !start)
        return (share){(uintptr_t)p};
    size_t piece_bytes = PACKED_LINES * packet_bytes / STREAMS;
    return p->one_stream ? (share){start + done, piece_bytes, piece_bytes}
                         : (share){start + done / STREAMS, lines * p->line_bytes / STREAMS, piece_bytes};
}

/* The filler's part that goes with the LANES lines from `lane` on. */
INLINE void ask_for_lanes(share s, int lane)
{
    size_t size = s.piece_bytes * FILLER_EIGHTHS / 8 * LANES / PACKED_LINES, first = size * (size_t)lane / LANES;
    for (size_t at = first; at < first + size; at += ALIGNMENT)
        UNROLLED_FOR (size_t i = 0; i < STREAMS; i++)
            prefetch((const void *)s.first, i * s.apart + at);
}

/* ---- Products ---- */

/* Fills `out` with packet `n` of the lines from `line` on. */
typedef void bundle_filler(const product *p, int line, int n, bundle *out);

void IN_VARIANT(multiply_bundles)(const product *p, code_format f, bundle_filler *fill);

/* How a type is read from the file's layout. */
typedef struct type_kernels {
    void (*fill)(const product *p, int line, int n, bundle *out, bool as_stored);
    code_format format;

    /* Only for a type whose bytes stand for several codes each. It is packed by transposing them: first a block's
     * whole words, from `first_word` on, and then the half that is left, if any. */
    bundle_filler *fill_packed;
    size_t first_word;
} type_kernels;

const type_kernels *IN_VARIANT(kernels_for)(quant_type type);

void IN_VARIANT(multiply_blocks)(const product *p);

void IN_VARIANT(install_packed)(kernels *k);
