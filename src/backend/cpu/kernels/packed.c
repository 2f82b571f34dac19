/* Quantized weights that are turned into bundles once, at load. No bit is lost or added.
 *
 * A packed bundle has first the scale fields of each LANES lines, as the file has them but interleaved, and then the
 * codes (integer_tiles.h). The bundles of the same lines follow one another. */
#include "backend/cpu/kernels/integer_tiles.h"
#include "backend/cpu/kernels/scales.h"
#include "quant/blocks.h"
#include "quant/codebooks.h"

/* ---- Each way of storing codes ---- */

/* Unpacks codes to bytes. */
typedef void spreader(const uint8_t *codes, int blocks, bundle *out);

INLINE void spread_codes(code_layout l, const uint8_t *codes, int blocks, bundle *out)
{
    for (int block = 0; block < blocks; block++, codes += block_bytes(l)) {
        for (int lane = 0; lane < PACKED_LINES; lane += LANES) {
            vbits words[8];
            UNROLLED_FOR (int i = 0; i < 8; i++)
                words[i] = read_word(l, codes + 4 * lane, i);
            put_codes((lanes){out, lane}, 2 * block, words);
            put_codes((lanes){out, lane}, 2 * block + 1, words + 4);
        }
    }
}

typedef struct code_kernels {
    tile_adders *tiles;
    spreader *spread;
    int bits;
} code_kernels;

/* With four lanes, tiles for each way of storing codes would be most of the build's time. */
#if VECTOR_BYTES == 16
#define PACKED_TILES(name, layout) static tile_adders name##_tiles = {NULL};
#else
#define PACKED_TILES(name, layout) TILE_ADDERS(name, layout)
#endif

#define CODE_KERNELS(name, bits, ...)                                                                                  \
    PACKED_TILES(name, ((code_layout){bits, 1, {__VA_ARGS__}}))                                                        \
    static void spread_##name(const uint8_t *codes, int blocks, bundle *out)                                           \
    {                                                                                                                  \
        spread_codes((code_layout){bits, 1, {__VA_ARGS__}}, codes, blocks, out);                                       \
    }                                                                                                                  \
    static const code_kernels name##_codes = {&name##_tiles, spread_##name, bits};

CODE_KERNELS(one_bit, 1, CODES_4_BITS)
CODE_KERNELS(two_bit, 2, CODES_4_BITS)
CODE_KERNELS(two_bit_fine, 2, CODES_4_BITS, true)
CODE_KERNELS(three_bit_fine, 3, CODES_4_BITS, true)
CODE_KERNELS(four_bit, 4, CODES_4_BITS)
CODE_KERNELS(five_bit, 5, CODES_5_BITS)
CODE_KERNELS(six_bit_fine, 6, CODES_6_BITS, true)
CODE_KERNELS(eight_bit, 8, CODES_SIGNED)
CODE_KERNELS(iq4, 4, IQ4_CODES)
CODE_KERNELS(fp4, 4, FP4_CODES(false))
CODE_KERNELS(fp4_fine, 4, FP4_CODES(true))

/* ---- The scale fields of LANES lines, for `blocks` of 32 values ---- */

typedef void scale_reader(const uint8_t *at, int blocks, lanes out);

/* An f16 for each `sharing` blocks. */
#define HALF_SCALES(name, sharing, unit, zero)                                                                         \
    static void name(const uint8_t *at, int blocks, lanes out)                                                         \
    {                                                                                                                  \
        for (int b = 0; b < blocks; b += (sharing), at += 2 * LANES)                                                   \
            put_plain_scales(out, b, sharing, load_halves(at), unit, zero);                                            \
    }

HALF_SCALES(scales_q1_0, 4, 2, 1)
HALF_SCALES(scales_q2_0, 2, 1, 1)
HALF_SCALES(scales_tq2_0, 8, 1, 1)
HALF_SCALES(scales_q4_0, 1, 1, 8)
HALF_SCALES(scales_q5_0, 1, 1, 16)
HALF_SCALES(scales_signed, 1, 1, 128)

static void scales_with_minimum(const uint8_t *at, int blocks, lanes out)
{
    for (int b = 0; b < blocks; b++, at += 4 * LANES)
        put_scale(out, 2 * b, load_halves(at), load_halves(at + 2 * LANES));
}

static void scales_mxfp4(const uint8_t *at, int blocks, lanes out)
{
    for (int b = 0; b < blocks; b++, at += LANES)
        put_mxfp4_scale(out, b, widen_bytes(at));
}

static void scales_nvfp4(const uint8_t *at, int blocks, lanes out)
{
    for (int g = 0; g < 2 * blocks; g++, at += LANES)
        put_nvfp4_scale(out, g, widen_bytes(at));
}

/* For a block of 256, whose fields begin with `count` whole `words`. What follows them is `at` in the statement. */
#define WORD_SCALES(name, count, statement)                                                                            \
    static void name(const uint8_t *at, int blocks, lanes out)                                                         \
    {                                                                                                                  \
        (void)blocks;                                                                                                  \
        vbits words[count];                                                                                            \
        UNROLLED_FOR (int i = 0; i < (count); i++, at += VECTOR_BYTES)                                                 \
            words[i] = load_bits(at);                                                                                  \
        statement;                                                                                                     \
    }

WORD_SCALES(scales_q2_k, 5, put_q2_k_scales(out, words[0], words + 1))
WORD_SCALES(scales_q3_k, 3, put_q3_k_scales(out, load_halves(at), words))
WORD_SCALES(scales_q4_k, 4, put_q4_k_scales(out, words))
WORD_SCALES(scales_q6_k, 4, put_q6_k_scales(out, load_halves(at), words))
WORD_SCALES(scales_iq4_xs, 2, put_iq4_xs_scales(out, words))

/* ---- Types ---- */

typedef struct packing {
    const code_kernels *codes;
    scale_reader *read_scales;
    size_t head_bytes, unit_bytes; /* a block's scale fields, and the pieces in which they are interleaved */
    size_t head_offset;            /* where they start; they may go on at the block's first byte */
} packing;

/* The other types are only transposed (type_kernels). */
static const packing packings[QUANT_TYPE_LIMIT] = {
    [QUANT_Q1_0] = {&one_bit_codes, scales_q1_0, 2, 2},
    [QUANT_Q2_0] = {&two_bit_codes, scales_q2_0, 2, 2},
    [QUANT_Q4_0] = {&four_bit_codes, scales_q4_0, 2, 2},
    [QUANT_Q4_1] = {&four_bit_codes, scales_with_minimum, 4, 2},
    [QUANT_Q5_0] = {&five_bit_codes, scales_q5_0, 2, 2},
    [QUANT_Q5_1] = {&five_bit_codes, scales_with_minimum, 4, 2},
    [QUANT_Q8_0] = {&eight_bit_codes, scales_signed, 2, 2},
    [QUANT_IQ4_NL] = {&iq4_codes, scales_signed, 2, 2},
    [QUANT_MXFP4] = {&fp4_codes, scales_mxfp4, 1, 1},
    [QUANT_NVFP4] = {&fp4_fine_codes, scales_nvfp4, 4, 1},
    [QUANT_Q2_K] = {&two_bit_fine_codes, scales_q2_k, 20, 4, offsetof(block_q2_k, d)},
    [QUANT_Q3_K] = {&three_bit_fine_codes, scales_q3_k, 14, 4, offsetof(block_q3_k, scales)},
    [QUANT_Q4_K] = {&four_bit_codes, scales_q4_k, 16, 4},
    [QUANT_Q5_K] = {&five_bit_codes, scales_q4_k, 16, 4},
    [QUANT_Q6_K] = {&six_bit_fine_codes, scales_q6_k, 18, 4, offsetof(block_q6_k, scales)},
    [QUANT_IQ4_XS] = {&iq4_codes, scales_iq4_xs, 8, 4},
    [QUANT_TQ2_0] = {&two_bit_codes, scales_tq2_0, 2, 2, offsetof(block_tq2_0, d)},
};

static bool can_pack(quant_type type)
{
    return IN_VARIANT(kernels_for)(type) != NULL;
}

/* ---- Packing ---- */

/* Lanes past the last line repeat it. */
INLINE uint8_t *interleave(uint8_t *to, const product *p, int first, int count, size_t offset, size_t unit_bytes)
{
    for (int line = first; line < first + count; line++, to += unit_bytes)
        memcpy(to, p->lines + (size_t)MIN(line, p->outputs - 1) * p->line_bytes + offset, unit_bytes);
    return to;
}

static uint8_t *pack_scales(const product *p, int n, int column, uint8_t *to)
{
    const packing *how = &packings[p->type];
    size_t packet_bytes = quant_bytes(p->type, PACKET_VALUES), end = MIN((size_t)(n + 1) * packet_bytes, p->line_bytes);
    size_t block_bytes = (size_t)quant_describe(p->type)->block_bytes;
    for (size_t block = (size_t)n * packet_bytes; block < end; block += block_bytes) {
        for (size_t done = 0; done < how->head_bytes; done += how->unit_bytes) {
            size_t at = block + (how->head_offset + done) % block_bytes;
            size_t unit = MIN(how->unit_bytes, how->head_bytes - done);
            to = unit == 1   ? interleave(to, p, column, LANES, at, 1)
                 : unit == 2 ? interleave(to, p, column, LANES, at, 2)
                             : interleave(to, p, column, LANES, at, 4);
        }
    }
    return to;
}

static void pack_codes(int bits, const bundle *b, int blocks, uint8_t *to)
{
    memset(to, 0, (size_t)(blocks * bits) * WORD_BYTES);
    for (int i = 0; i < 8 * MOST_PIECES; i++) {
        int word = i / MOST_PIECES;
        piece p = piece_of(bits, word, i % MOST_PIECES);
        for (int block = 0; p.bits && block < blocks; block++) {
            UNROLLED_FOR (int lane = 0; lane < PACKED_LINES; lane += LANES) {
                uint8_t *at = to + (block * bits + p.vector) * WORD_BYTES + 4 * lane;
                vbits codes = load_bits(&b->codes[8 * block + word][lane]);
                store_bits(at, load_bits(at) | (codes & piece_mask(p)) << (p.place - p.shift));
            }
        }
    }
}

static size_t bundle_offset(const product *p, int line, int n)
{
    return (size_t)line * p->line_bytes + (size_t)n * PACKED_LINES * quant_bytes(p->type, PACKET_VALUES);
}

static void transpose_blocks(const product *p, size_t first_word, int line, int n, uint8_t *to)
{
    size_t size = quant_bytes(p->type, PACKET_VALUES), block = (size_t)n * size;
    for (size_t at = first_word; at + 4 <= size; at += 4)
        to = interleave(to, p, line, PACKED_LINES, block + at, 4);
    if (size % 4)
        interleave(to, p, line, PACKED_LINES, block + (first_word ? 0 : size - 2), 2);
}

static void pack_bundle(const product *p, int line, int n, uint8_t *to)
{
    const type_kernels *k = IN_VARIANT(kernels_for)(p->type);
    if (k->fill_packed) {
        transpose_blocks(p, k->first_word, line, n, to);
        return;
    }
    for (int lane = 0; lane < PACKED_LINES; lane += LANES)
        to = pack_scales(p, n, line + lane, to);
    bundle b;
    k->fill(p, line, n, &b, true);
    pack_codes(packings[p->type].codes->bits, &b, blocks_in(p, n), to);
}

static void pack(const product *p, uint8_t *packed)
{
    for (int line = 0; line < p->outputs; line += PACKED_LINES)
        for (int n = 0; n * PACKET_VALUES < p->inputs; n++)
            pack_bundle(p, line, n, packed + bundle_offset(p, line, n));
}

/* ---- Products ---- */

/* The bytes of scale fields that LANES lines have for a whole packet. */
static size_t whole_head_bytes(quant_type type)
{
    return LANES * packings[type].head_bytes * (size_t)(PACKET_VALUES / quant_describe(type)->block_values);
}

/* Reads a packed bundle's scales, and returns its codes. */
INLINE const uint8_t *open_bundle(const packing *how, const uint8_t *at, size_t head_bytes, int blocks, bundle *out)
{
    UNROLLED_FOR (int lane = 0; lane < PACKED_LINES; lane += LANES, at += head_bytes * (size_t)blocks / 8)
        how->read_scales(at, blocks, (lanes){out, lane});
    return at;
}

static void spread_bundle(const product *p, int line, int n, bundle *out)
{
    const packing *how = &packings[p->type];
    const uint8_t *at = p->lines + bundle_offset(p, line, n);
    int blocks = blocks_in(p, n);
    share ahead = share_of(p, line, n, quant_bytes(p->type, PACKET_VALUES));
    for (int lane = 0; lane < PACKED_LINES; lane += LANES)
        ask_for_lanes(ahead, lane);
    how->codes->spread(open_bundle(how, at, whole_head_bytes(p->type), blocks, out), blocks, out);
}

/* A part of the product's bytes that is a whole number of bundles, if they are. Long stretches are read 15 % faster
 * on Zen 3, but a thread finds its first one cold and asks for one too many. */
static size_t stretch_bytes(const product *p, size_t bundle_bytes)
{
    size_t size = ROUND_UP((size_t)p->outputs, PACKED_LINES) * p->line_bytes;
    while (size / 2 >= MAX(LEAST_STRETCH_BYTES, MIN(MOST_STRETCH_BYTES / 2, p->share_bytes / 32)) &&
           size % (2 * bundle_bytes) == 0)
        size /= 2;
    return size;
}

/* Bound by memory up to about two rows. Tiles read the codes where they lie, in that order. */
static void multiply_in_place(const product *p)
{
    const packing *how = &packings[p->type];
    size_t head_bytes = whole_head_bytes(p->type), bundle_bytes = bundle_offset(p, 0, 1);
    size_t stretch = stretch_bytes(p, bundle_bytes), stretch_start = 0;
    bundle scales;
    size_t apart = p->one_stream ? bundle_bytes / 8 / STREAMS : stretch / STREAMS;
    tile t = {.scaled_by = &scales, .ahead_step = bundle_bytes / 8 / (p->one_stream ? 1 : STREAMS)};
    memset(p->sums, 0, (size_t)p->rows * sizeof p->sums[0]);
    for (int line = 0; line < p->outputs; line += PACKED_LINES) {
        for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
            size_t at = (size_t)line * p->line_bytes + (size_t)n * bundle_bytes;
            stretch_start += at - stretch_start >= stretch ? stretch : 0;
            size_t ahead =
                p->one_stream ? at + ONE_STREAM_LEAD_BYTES : stretch_start + stretch + (at - stretch_start) / STREAMS;
            for (size_t i = 0; i < STREAMS; i++)
                t.ahead[i] = (const void *)((uintptr_t)p->lines + ahead + i * apart);
            t.blocks = blocks_in(p, n);
            t.codes = open_bundle(how, p->lines + at, head_bytes, t.blocks, &scales);
            run_tiles(how->codes->tiles, &t, p, line, n);
        }
    }
}

static void multiply_packed(const product *p)
{
    const type_kernels *k = IN_VARIANT(kernels_for)(p->type);
    if (k->fill_packed || p->tiled || !(*packings[p->type].codes->tiles)[0])
        IN_VARIANT(multiply_bundles)(p, k->format, k->fill_packed ? k->fill_packed : spread_bundle);
    else
        multiply_in_place(p);
}

static void decode_packed(const product *p, int line, float *out)
{
    const type_kernels *k = IN_VARIANT(kernels_for)(p->type);
    code_format f = k->format;
    int lane = line % PACKED_LINES, sign = has_offset(f.range) ? 0 : 128;
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        bundle b;
        (k->fill_packed ? k->fill_packed : spread_bundle)(p, line - lane, n, &b);
        for (int i = 0; i < 32 * blocks_in(p, n); i++) {
            int g = f.fine ? i / 16 : i / 32 * 2, code = (int)(b.codes[i / 4][lane] >> i % 4 * 8 & 255);
            *out++ = b.scale[g][lane] * (float)((code ^ sign) - sign) + (has_offset(f.range) ? b.offset[g][lane] : 0);
        }
    }
}

void IN_VARIANT(install_packed)(kernels *k)
{
    k->can_pack = can_pack;
    k->pack = pack;
    k->multiply_packed = multiply_packed;
    k->decode_packed = decode_packed;
}
