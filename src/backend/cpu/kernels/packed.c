/* Quantized weights, rearranged at load so that a lane is a line. Then a product needs no shuffle, and works out
 * scales for LANES lines at once. No bit is lost or added.
 *
 * LANES lines lie together, a packet's worth at a time: first their blocks' scale fields, as the file has them but
 * interleaved, then for each 32 values one vector for each bit that a code has. */
#include "backend/cpu/kernels/dots.h"
#include "quant/blocks.h"
#include "quant/codebooks.h"

enum { AHEAD_BYTES = 3072 };

/* ---- Codes ---- */

/* Some bits of each byte of one of eight words of codes, and their place among the stored vectors. */
typedef struct piece {
    int word, shift, bits, vector, place;
} piece;

/* As many words as can be are whole, and cost one AND. */
static const piece pieces[9][12] = {
    [4] = {{0, 0, 4, 0, 0},
           {1, 0, 4, 0, 4},
           {2, 0, 4, 1, 0},
           {3, 0, 4, 1, 4},
           {4, 0, 4, 2, 0},
           {5, 0, 4, 2, 4},
           {6, 0, 4, 3, 0},
           {7, 0, 4, 3, 4}},
    [5] = {{0, 0, 5, 0, 0},
           {1, 0, 5, 1, 0},
           {2, 0, 5, 2, 0},
           {3, 0, 5, 3, 0},
           {4, 0, 5, 4, 0},
           {5, 0, 3, 0, 5},
           {5, 3, 2, 3, 5},
           {6, 0, 3, 1, 5},
           {6, 3, 2, 4, 5},
           {7, 0, 3, 2, 5},
           {7, 3, 1, 3, 7},
           {7, 4, 1, 4, 7}},
    [6] = {{0, 0, 6, 0, 0},
           {1, 0, 6, 1, 0},
           {2, 0, 6, 2, 0},
           {3, 0, 2, 0, 6},
           {3, 2, 2, 1, 6},
           {3, 4, 2, 2, 6},
           {4, 0, 6, 3, 0},
           {5, 0, 6, 4, 0},
           {6, 0, 6, 5, 0},
           {7, 0, 2, 3, 6},
           {7, 2, 2, 4, 6},
           {7, 4, 2, 5, 6}},
    [8] = {{0, 0, 8, 0, 0},
           {1, 0, 8, 1, 0},
           {2, 0, 8, 2, 0},
           {3, 0, 8, 3, 0},
           {4, 0, 8, 4, 0},
           {5, 0, 8, 5, 0},
           {6, 0, 8, 6, 0},
           {7, 0, 8, 7, 0}},
};

INLINE vbits piece_mask(piece p)
{
    return each_byte(((1u << p.bits) - 1) << p.shift);
}

INLINE void unpack_codes(int bits, code_format f, const uint8_t *at, vbits words[8])
{
    UNROLLED_FOR (int i = 0; i < 8; i++)
        words[i] = (vbits){0};
    UNROLLED_FOR (size_t i = 0; i < COUNT_OF(pieces[0]); i++) {
        piece p = pieces[bits][i];
        words[p.word] |= load_bits(at + p.vector * VECTOR_BYTES) >> (p.place - p.shift) & piece_mask(p);
    }
    UNROLLED_FOR (int i = 0; i < 8; i++)
        words[i] = ready_codes(f, words[i]);
}

static uint8_t *pack_codes(int bits, const panel *w, int column, int block, uint8_t *to)
{
    vbits stored[8] = {0};
    for (size_t i = 0; i < COUNT_OF(pieces[0]); i++) {
        piece p = pieces[bits][i];
        vbits word = load_bits(&w->codes[2 * block + p.word / 4][p.word % 4][column]);
        stored[p.vector] |= (word & piece_mask(p)) << (p.place - p.shift);
    }
    for (int i = 0; i < bits; i++, to += VECTOR_BYTES)
        store_bits(to, stored[i]);
    return to;
}

/* ---- Scales. Each reader returns where the codes begin. ---- */

/* Of a packet's groups, as in a panel. */
typedef struct factors {
    vfloat scale[16], offset[16];
} factors;

INLINE const uint8_t *read_halves(const uint8_t *at, int blocks, float zero, factors *out)
{
    for (int b = 0; b < blocks; b++, at += 2 * LANES) {
        out->scale[2 * b] = load_halves(at);
        out->offset[2 * b] = out->scale[2 * b] * -zero;
    }
    return at;
}

static const uint8_t *scales_q4_0(const uint8_t *at, int blocks, factors *out)
{
    return read_halves(at, blocks, 8, out);
}

static const uint8_t *scales_q5_0(const uint8_t *at, int blocks, factors *out)
{
    return read_halves(at, blocks, 16, out);
}

static const uint8_t *scales_signed(const uint8_t *at, int blocks, factors *out)
{
    return read_halves(at, blocks, 128, out);
}

static const uint8_t *scales_with_minimum(const uint8_t *at, int blocks, factors *out)
{
    for (int b = 0; b < blocks; b++, at += 4 * LANES) {
        out->scale[2 * b] = load_halves(at);
        out->offset[2 * b] = load_halves(at + 2 * LANES);
    }
    return at;
}

static const uint8_t *scales_mxfp4(const uint8_t *at, int blocks, factors *out)
{
    for (int b = 0; b < blocks; b++, at += LANES) {
        out->scale[2 * b] = (vfloat)((larger_bits(widen_bytes(at) & 255, splat_bits(1)) - 1) << 23);
        out->offset[2 * b] = out->scale[2 * b] * -12;
    }
    return at;
}

static const uint8_t *scales_q4_k(const uint8_t *at, int blocks, factors *out)
{
    (void)blocks;
    vbits halves = load_bits(at), scales = load_bits(at + VECTOR_BYTES), mins = load_bits(at + 2 * VECTOR_BYTES);
    vbits nibbles = load_bits(at + 3 * VECTOR_BYTES);
    vbits late_scales = (nibbles & each_byte(15)) | (scales >> 2 & each_byte(48));
    vbits late_mins = (nibbles >> 4 & each_byte(15)) | (mins >> 2 & each_byte(48));
    vfloat d = from_halves(halves), m = -from_halves(halves >> 16);
    UNROLLED_FOR (int b = 0; b < 8; b++) {
        /* A field is converted where it lies, and a power of two brings it down. */
        uint32_t mask = 63u << b % 4 * 8;
        out->scale[2 * b] = to_floats((b < 4 ? scales : late_scales) & mask) * (d / (float)(1 << b % 4 * 8));
        out->offset[2 * b] = to_floats((b < 4 ? mins : late_mins) & mask) * (m / (float)(1 << b % 4 * 8));
    }
    return at + 4 * VECTOR_BYTES;
}

static const uint8_t *scales_q6_k(const uint8_t *at, int blocks, factors *out)
{
    (void)blocks;
    vfloat d = from_halves((widen_bytes(at + 16 * LANES) & 255) | widen_bytes(at + 17 * LANES) << 8);
    UNROLLED_FOR (int g = 0; g < 16; g++) {
        out->scale[g] = to_floats(widen_bytes(at + g * LANES)) * d;
        out->offset[g] = out->scale[g] * -32;
    }
    return at + 18 * LANES;
}

static const uint8_t *scales_iq4_xs(const uint8_t *at, int blocks, factors *out)
{
    (void)blocks;
    vbits first = load_bits(at), low = load_bits(at + VECTOR_BYTES);
    vfloat d = from_halves(first);
    UNROLLED_FOR (int b = 0; b < 8; b++) {
        out->scale[2 * b] = to_floats(((low >> 4 * b & 15) | (first >> (12 + 2 * b) & 48)) - 32) * d;
        if (has_offset(CODES_SIGNED))
            out->offset[2 * b] = out->scale[2 * b] * -128;
    }
    return at + 2 * VECTOR_BYTES;
}

/* ---- A packet's worth of codes, for each way of storing them ---- */

INLINE vfloat add_block(code_format f, vfloat sum, const vbits *words, const factors *by, const packet *in, int block)
{
    int length = f.fine ? 4 : 8;
    UNROLLED_FOR (int first = 0; first < 8; first += length) {
        int g = 2 * block + first / 4;
        vbits x[8];
        UNROLLED_FOR (int word = 0; word < length; word++)
            x[word] = splat_bits(in->codes[word % 4][g + word / 4]);
        if (has_offset(f.range))
            sum = fmadd(by->offset[g], splat(f.fine ? in->sum[g] : in->block_sum[g]), sum);
        sum = fmadd(to_floats(dot_words(f.range, length, words + first, x)), by->scale[g] * in->scale[2 * block], sum);
    }
    return sum;
}

/* What is left of LANES lines, once a packet's scales are read. */
typedef struct bundle {
    factors by;
    const uint8_t *codes;
    int blocks;
} bundle;

/* Bound by memory: each weight is read and unpacked once. Every row count adds in the same order. */
INLINE void scan_bundle(int bits, code_format f, const bundle *b, const packet *const *in, int rows, vfloat *sums)
{
    const uint8_t *at = b->codes;
    const packet *first_row = in[0];
    vfloat sum = sums[0];
    for (int block = 0, blocks = b->blocks; block < blocks; block++, at += bits * VECTOR_BYTES) {
        UNROLLED_FOR (int i = 0; i < (bits + 1) * VECTOR_BYTES; i += ALIGNMENT)
            prefetch(at, AHEAD_BYTES + (size_t)i);
        vbits words[8];
        unpack_codes(bits, f, at, words);
        sum = add_block(f, sum, words, &b->by, first_row, block);
        for (int r = 1; r < rows; r++)
            sums[r] = add_block(f, sums[r], words, &b->by, in[r], block);
    }
    sums[0] = sum;
}

INLINE void spread_bundle(int bits, code_format f, const bundle *b, panel *w, int column)
{
    const uint8_t *at = b->codes;
    for (int g = 0, end = 2 * b->blocks; g < end; g += 2, at += bits * VECTOR_BYTES) {
        vbits words[8];
        unpack_codes(bits, f, at, words);
        UNROLLED_FOR (int i = 0; i < 8; i++)
            store_bits(&w->codes[g + i / 4][i % 4][column], words[i]);
        UNROLLED_FOR (int i = 0; i <= f.fine; i++) {
            store(&w->scale[g + i][column], b->by.scale[g + i]);
            if (has_offset(f.range))
                store(&w->offset[g + i][column], b->by.offset[g + i]);
        }
    }
}

typedef struct code_kernels {
    void (*scan)(const bundle *b, const packet *const *in, int rows, vfloat *sums);
    void (*spread)(const bundle *b, panel *w, int column);
    int bits;
    code_format format;
} code_kernels;

#define CODE_KERNELS(name, bits, ...)                                                                                  \
    static void scan_##name(const bundle *b, const packet *const *in, int rows, vfloat *sums)                          \
    {                                                                                                                  \
        scan_bundle(bits, (code_format){__VA_ARGS__}, b, in, rows, sums);                                              \
    }                                                                                                                  \
    static void spread_##name(const bundle *b, panel *w, int column)                                                   \
    {                                                                                                                  \
        spread_bundle(bits, (code_format){__VA_ARGS__}, b, w, column);                                                 \
    }                                                                                                                  \
    static const code_kernels name##_codes = {scan_##name, spread_##name, bits, {__VA_ARGS__}};

CODE_KERNELS(four_bit, 4, CODES_4_BITS)
CODE_KERNELS(five_bit, 5, CODES_5_BITS)
CODE_KERNELS(six_bit, 6, CODES_6_BITS, true)
CODE_KERNELS(eight_bit, 8, CODES_SIGNED)
CODE_KERNELS(iq4, 4, CODES_SIGNED, false, codebook_iq4)
CODE_KERNELS(fp4, 4, CODES_5_BITS, false, codebook_fp4, 12)

/* ---- Types ---- */

typedef struct packing {
    const code_kernels *codes;
    const uint8_t *(*read_scales)(const uint8_t *at, int blocks, factors *out);
    size_t head_bytes, unit_bytes; /* a block's scale fields, and the pieces in which they are interleaved */
    size_t head_offset;
} packing;

static const packing packings[QUANT_TYPE_LIMIT] = {
    [QUANT_Q4_0] = {&four_bit_codes, scales_q4_0, 2, 2},
    [QUANT_Q4_1] = {&four_bit_codes, scales_with_minimum, 4, 2},
    [QUANT_Q5_0] = {&five_bit_codes, scales_q5_0, 2, 2},
    [QUANT_Q5_1] = {&five_bit_codes, scales_with_minimum, 4, 2},
    [QUANT_Q8_0] = {&eight_bit_codes, scales_signed, 2, 2},
    [QUANT_IQ4_NL] = {&iq4_codes, scales_signed, 2, 2},
    [QUANT_MXFP4] = {&fp4_codes, scales_mxfp4, 1, 1},
    [QUANT_Q4_K] = {&four_bit_codes, scales_q4_k, 16, 4},
    [QUANT_Q5_K] = {&five_bit_codes, scales_q4_k, 16, 4},
    [QUANT_Q6_K] = {&six_bit_codes, scales_q6_k, 18, 1, offsetof(block_q6_k, scales)},
    [QUANT_IQ4_XS] = {&iq4_codes, scales_iq4_xs, 8, 4},
};

static bool can_pack(quant_type type)
{
    return packings[type].codes != NULL;
}

static int blocks_in(const product *p, int n)
{
    return MIN(PACKET_VALUES, p->inputs - n * PACKET_VALUES) / 32;
}

INLINE uint8_t *interleave(uint8_t *to, const uint8_t *const *lines, size_t offset, size_t unit_bytes)
{
    for (int lane = 0; lane < LANES; lane++, to += unit_bytes)
        memcpy(to, lines[lane] + offset, unit_bytes);
    return to;
}

/* Lanes past the last line repeat its scales. */
static uint8_t *pack_scales(const product *p, int n, int column, uint8_t *to)
{
    const packing *how = &packings[p->type];
    const uint8_t *lines[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lines[lane] = p->lines + (size_t)MIN(column + lane, p->outputs - 1) * p->line_bytes;
    size_t packet_bytes = quant_bytes(p->type, PACKET_VALUES), end = MIN((size_t)(n + 1) * packet_bytes, p->line_bytes);
    size_t block_bytes = (size_t)quant_describe(p->type)->block_bytes, unit = how->unit_bytes;
    for (size_t head = (size_t)n * packet_bytes + how->head_offset; head < end; head += block_bytes)
        for (size_t at = head; at < head + how->head_bytes; at += unit)
            to = unit == 1   ? interleave(to, lines, at, 1)
                 : unit == 2 ? interleave(to, lines, at, 2)
                             : interleave(to, lines, at, 4);
    return to;
}

static void pack(const product *p, uint8_t *packed)
{
    size_t packet_bytes = LANES * quant_bytes(p->type, PACKET_VALUES);
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        panel w;
        IN_VARIANT(read_panel)(p, n, &w);
        for (int column = 0; column < p->outputs; column += LANES) {
            uint8_t *to = pack_scales(p, n, column, packed + (size_t)column * p->line_bytes + (size_t)n * packet_bytes);
            for (int block = 0; block < blocks_in(p, n); block++)
                to = pack_codes(packings[p->type].codes->bits, &w, column, block, to);
        }
    }
}

/* Returns where the next packet begins. */
INLINE const uint8_t *open_bundle(bundle *b, const product *p, int n, const uint8_t *at)
{
    const packing *how = &packings[p->type];
    b->blocks = blocks_in(p, n);
    b->codes = how->read_scales(at, b->blocks, &b->by);
    return b->codes + b->blocks * how->codes->bits * VECTOR_BYTES;
}

static void multiply_few(const product *p)
{
    const uint8_t *at = p->lines;
    for (int column = 0; column < p->outputs; column += LANES) {
        vfloat sums[FEW_ROWS];
        memset(sums, 0, (size_t)p->rows * sizeof sums[0]);
        for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
            const packet *in[FEW_ROWS];
            for (int r = 0; r < p->rows; r++)
                in[r] = (const packet *)p->in[r] + n;
            UNROLLED_FOR (size_t i = ALIGNMENT; i < 4 * VECTOR_BYTES; i += ALIGNMENT)
                prefetch(at, AHEAD_BYTES + i);
            bundle b;
            at = open_bundle(&b, p, n, at);
            packings[p->type].codes->scan(&b, in, p->rows, sums);
        }
        for (int r = 0; r < p->rows; r++)
            store(&p->sums[r][column], sums[r]);
    }
}

static void multiply_tiled(const product *p)
{
    const code_kernels *codes = packings[p->type].codes;
    size_t packet_bytes = LANES * quant_bytes(p->type, PACKET_VALUES);
    panel w;
    if (p->outputs < PANEL)
        memset(&w, 0, sizeof w);
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        for (int column = 0; column < p->outputs; column += LANES) {
            bundle b;
            const uint8_t *at = p->lines + (size_t)column * p->line_bytes + (size_t)n * packet_bytes;
            open_bundle(&b, p, n, at);
            codes->spread(&b, &w, column);
        }
        IN_VARIANT(add_panel)(p, codes->format, &w, n);
    }
}

static void multiply_packed(const product *p)
{
    (p->tiled ? multiply_tiled : multiply_few)(p);
}

static void decode_packed(const product *p, int line, float *out)
{
    const code_kernels *codes = packings[p->type].codes;
    code_format f = codes->format;
    int lane = line % LANES, sign = has_offset(f.range) ? 0 : 128;
    const uint8_t *at = p->lines + (size_t)(line - lane) * p->line_bytes;
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        bundle b;
        panel w;
        at = open_bundle(&b, p, n, at);
        codes->spread(&b, &w, 0);
        for (int g = 0; g < 2 * b.blocks; g++) {
            int scaled = f.fine ? g : g / 2 * 2;
            float scale = w.scale[scaled][lane], offset = has_offset(f.range) ? w.offset[scaled][lane] : 0;
            for (int i = 0; i < 16; i++) {
                int code = (int)(w.codes[g][i / 4][lane] >> i % 4 * 8 & 255);
                *out++ = scale * (float)((code ^ sign) - sign) + offset;
            }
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
