/* Products of quantized weights and 8-bit activations. Sums within a group are exact integers. */
#include "backend/cpu/kernels/strips.h"

enum {
    STRIPS = 4 / QUADS,    /* in a packet */
    NEAR_PACKETS = 48,     /* activations that stay in the first-level cache while lines go by */
    PREFETCH_BYTES = 3072, /* how far ahead weights are asked for */
};

/* ---- Activations ---- */

/* Returns the scale. A NaN or an infinity among the values ends up in it. */
INLINE float quantize_block(int8_t *codes, const float *in)
{
    vbits sizes = {0};
    UNROLLED_FOR (int i = 0; i < 32; i += LANES)
        sizes = larger_bits(sizes, load_bits(in + i) & 0x7fffffff);
    float peak = float_from_bits(largest_bits(sizes));
    vfloat inverse = splat(peak > 1e-30f ? 127 / peak : 0);
    UNROLLED_FOR (int i = 0; i < 32; i += LANES)
        store_bytes(codes + i, (vbits)fmadd(load(in + i), inverse, splat(ROUNDER)) - (vbits)splat(ROUNDER));
    return peak * (1.0f / 127);
}

static void quantize(packet *out, const float *in, int count)
{
    for (; count > 0; out++, in += PACKET_VALUES, count -= PACKET_VALUES) {
        alignas(ALIGNMENT) expanded rounded;
        if (count < PACKET_VALUES)
            memset(&rounded, 0, sizeof rounded);
        for (int b = 0; b < MIN(count, PACKET_VALUES) / 32; b++)
            rounded.scales[2 * b] = rounded.scales[2 * b + 1] = quantize_block(rounded.codes + 32 * b, in + 32 * b);
        PARTS_FOR (int part = 0; part < 4; part += QUADS) {
            strip s = read_expanded((const uint8_t *)&rounded, part);
            transpose_quads(s.codes);
            vbits sums = {0};
            UNROLLED_FOR (int k = 0; k < 4; k++) {
                store_bits(&out->codes[k][4 * part], s.codes[k]);
                sums = dot_more(sums, each_byte(1), s.codes[k]);
            }
            store(&out->scale[4 * part], s.scale);
            store(&out->sum[4 * part], s.scale * to_floats(dot_end(sums)));
        }
    }
}

/* ---- What differs between dot instructions ---- */

INLINE bool has_offset(code_range range)
{
    return DOT_IS_WIDE || range != CODES_SIGNED;
}

/* How many products one chain from dot_start to dot_end can hold. */
INLINE int chain_length(code_range range)
{
    return DOT_IS_WIDE ? 8 : 8 >> range;
}

INLINE vbits extend_chain(code_range range, int word, vbits chain, vbits weights, vbits in)
{
#if !DOT_IS_WIDE
    if (range == CODES_SIGNED)
        return dot_signed(weights, in);
#endif
    return word % chain_length(range) ? dot_more(chain, weights, in) : dot_start(weights, in);
}

INLINE strip read_strip(strip_format f, const uint8_t *at, int part)
{
    strip s = f.read(at, part);
    if (DOT_IS_WIDE && f.range == CODES_SIGNED) {
        UNROLLED_FOR (int i = 0; i < 4; i++)
            s.codes[i] ^= each_byte(128);
        s.offset = s.scale * -128;
    }
    return s;
}

/* ---- Finding the weights ---- */

/* Some packets' worth of every line. */
typedef struct stretch {
    const product *p;
    expander *expand;
    int first, packets;
    size_t offset, bytes; /* in a stored line; `bytes` ends with the line */
    size_t reach;         /* what a reader touches: whole packets, which may run into the next line */
} stretch;

static stretch stretch_of(const product *p, int first, int most)
{
    size_t packet_bytes = quant_bytes(p->type, PACKET_VALUES);
    stretch s = {p, expander_for(p->type), first, MIN(most, DIVIDE_UP(p->inputs, PACKET_VALUES) - first)};
    s.offset = (size_t)first * packet_bytes;
    s.reach = (size_t)s.packets * packet_bytes;
    s.bytes = MIN(s.reach, p->line_bytes - s.offset);
    return s;
}

INLINE void prefetch(const uint8_t *at, size_t ahead, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += ALIGNMENT)
        __builtin_prefetch((const void *)((uintptr_t)at + ahead + i));
}

static const uint8_t *copy_stretch(const stretch *s, const uint8_t *at, expanded *spare)
{
    if (s->expand) {
        prefetch(at, 2 * s->p->line_bytes, s->bytes);
        s->expand(spare, at, MIN(s->packets * PACKET_VALUES, s->p->inputs - s->first * PACKET_VALUES));
    } else {
        memcpy(spare, at, s->bytes);
        memset((uint8_t *)spare + s->bytes, 0, s->reach - s->bytes);
    }
    return (const uint8_t *)spare;
}

/* Past the end of a line the activations are zero, so reading on is harmless while the matrix lasts. */
INLINE const uint8_t *find_stretch(const stretch *s, int line, expanded *spare)
{
    const uint8_t *at = s->p->lines + (size_t)line * s->p->line_bytes + s->offset;
    return s->expand || (size_t)(s->p->end - at) < s->reach ? copy_stretch(s, at, spare) : at;
}

/* ---- Few rows: a lane is a group of inputs, and lanes are added at the end of the line ----
 * Bound by memory: each weight is read and unpacked once. Every row count adds in the same order. */

INLINE vfloat add_strip(code_range range, vfloat sum, const strip *s, const packet *in, int part)
{
    vbits chain = {0}, total = {0};
    UNROLLED_FOR (int k = 0; k < 4; k++) {
        chain = extend_chain(range, k, chain, s->codes[k], load_bits(&in->codes[k][4 * part]));
        if (k == 3 || (k + 1) % chain_length(range) == 0)
            total += dot_end(chain);
    }
    if (has_offset(range))
        sum = fmadd(s->offset, load(&in->sum[4 * part]), sum);
    return fmadd(to_floats(total), s->scale * load(&in->scale[4 * part]), sum);
}

/* Adds a stretch of lines [first, first + count) to sums[row][line - first]. */
INLINE void scan_lines(strip_format f, const stretch *s, int first, int count, vfloat (*restrict sums)[LANES],
                       bool alone)
{
    expanded spare[NEAR_PACKETS];
    const product *p = s->p;
    size_t ahead = DIVIDE_UP(PREFETCH_BYTES, s->bytes) * p->line_bytes;
    for (int line = 0; line < count; line++) {
        const uint8_t *at = find_stretch(s, first + line, spare);
        const packet *only = p->in[0];
        vfloat sum = sums[0][line];
        for (int n = s->first, end = n + s->packets; n < end; n++, at += f.bytes) {
            UNROLLED_FOR (int i = 0; i < f.bytes; i += ALIGNMENT)
                prefetch(at, ahead + (size_t)i, 1);
            PARTS_FOR (int part = 0; part < 4; part += QUADS) {
                strip w = read_strip(f, at, part);
                transpose_quads(w.codes);
                sum = add_strip(f.range, sum, &w, only + n, part);
                for (int r = 1; !alone && r < p->rows; r++)
                    sums[r][line] = add_strip(f.range, sums[r][line], &w, (const packet *)p->in[r] + n, part);
            }
        }
        sums[0][line] = sum;
    }
}

/* ---- Many rows: a packet's worth of each line is unpacked into a panel, where a lane is an output ---- */

typedef struct panel {
    alignas(ALIGNMENT) uint32_t codes[16][4][PANEL];
    float scale[16][PANEL], offset[16][PANEL];
} panel;

/* The strips of LANES lines, by field: four of codes, the scale and the offset. */
typedef vbits strip_stack[STRIPS][6][LANES];

INLINE void stack_lines(strip_format f, const stretch *s, int first, int count, strip_stack stack)
{
    expanded spare;
    for (int line = 0; line < count; line++) {
        const uint8_t *at = find_stretch(s, first + line, &spare);
        PARTS_FOR (int part = 0; part < 4; part += QUADS) {
            strip w = read_strip(f, at, part);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                stack[part / QUADS][i][line] = w.codes[i];
            stack[part / QUADS][4][line] = (vbits)w.scale;
            stack[part / QUADS][5][line] = (vbits)w.offset;
        }
    }
}

static void turn_stack(panel *to, int first, strip_stack stack, int fields)
{
    for (int part = 0; part < 4; part += QUADS) {
        for (int field = 0; field < fields; field++) {
            vbits v[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                v[i] = stack[part / QUADS][field][i];
            transpose(v);
            if (field < 4) {
                UNROLLED_FOR (int i = 0; i < LANES; i++)
                    store_bits(&to->codes[4 * (part + i / 4) + field][i % 4][first], v[i]);
            } else {
                float(*factors)[PANEL] = field == 4 ? to->scale : to->offset;
                UNROLLED_FOR (int i = 0; i < LANES; i++)
                    store_bits(&factors[4 * part + i][first], v[i]);
            }
        }
    }
}

typedef vbits tile[TILE_ROWS][TILE_VECTORS];

/* The integer sums of `words` of codes, from group `g` on. */
INLINE void dot_tile(code_range range, int words, const panel *w, int column, const packet *const *in, int g,
                     tile totals)
{
    tile chains = {0};
    UNROLLED_FOR (int word = 0; word < words; word++) {
        vbits codes[TILE_VECTORS];
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            codes[v] = load_bits(&w->codes[g + word / 4][word % 4][column + v * LANES]);
        UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++) {
            vbits x = splat_bits(in[r]->codes[word % 4][g + word / 4]);
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                chains[r][v] = extend_chain(range, word, chains[r][v], codes[v], x);
                SETTLE(chains[r][v]);
                if (word + 1 < words && (word + 1) % chain_length(range))
                    continue;
                totals[r][v] = dot_end(chains[r][v]) + (word < chain_length(range) ? (vbits){0} : totals[r][v]);
                SETTLE(totals[r][v]);
            }
        }
    }
}

INLINE void add_panel(code_range range, bool fine, const panel *w, int outputs, const packet *const *in,
                      float (*sums)[PANEL])
{
    for (int column = 0; column < outputs; column += TILE_VECTORS * LANES) {
        for (int g = 0; g < 16; g += fine ? 1 : 2) {
            tile totals = {0};
            dot_tile(range, fine ? 4 : 8, w, column, in, g, totals);
            UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++) {
                vfloat scale = splat(in[r]->scale[g]), sum = splat(in[r]->sum[g]);
                if (!fine)
                    sum += splat(in[r]->sum[g + 1]);
                UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                    int at = column + v * LANES;
                    vfloat y = fmadd(to_floats(totals[r][v]), scale * load(&w->scale[g][at]), load(&sums[r][at]));
                    store(&sums[r][at], has_offset(range) ? fmadd(sum, load(&w->offset[g][at]), y) : y);
                }
            }
        }
    }
}

typedef void panel_adder(const panel *w, int outputs, const packet *const *in, float (*sums)[PANEL]);

#define PANEL_ADDER(name, range, fine)                                                                                 \
    static void name(const panel *w, int outputs, const packet *const *in, float(*sums)[PANEL])                        \
    {                                                                                                                  \
        add_panel(range, fine, w, outputs, in, sums);                                                                  \
    }

PANEL_ADDER(add_4_bits, CODES_4_BITS, false)
PANEL_ADDER(add_4_bits_fine, CODES_4_BITS, true)
PANEL_ADDER(add_5_bits, CODES_5_BITS, false)
PANEL_ADDER(add_6_bits_fine, CODES_6_BITS, true)
PANEL_ADDER(add_signed, CODES_SIGNED, false)
PANEL_ADDER(add_signed_fine, CODES_SIGNED, true)

static panel_adder *const adders[][2] = {
    [CODES_4_BITS] = {add_4_bits, add_4_bits_fine},
    [CODES_5_BITS] = {add_5_bits},
    [CODES_6_BITS] = {NULL, add_6_bits_fine},
    [CODES_SIGNED] = {add_signed, add_signed_fine},
};

/* ---- The loops above, once for each reader ---- */

typedef struct type_kernels {
    void (*scan)(const stretch *s, int first, int count, vfloat (*sums)[LANES]);
    void (*stack)(const stretch *s, int first, int count, strip_stack stack);
    code_range range;
    bool fine;
} type_kernels;

#define TYPE_KERNELS(name, bytes, range, fine)                                                                         \
    static void scan_##name(const stretch *s, int first, int count, vfloat(*sums)[LANES])                              \
    {                                                                                                                  \
        if (QUADS > 1 && s->p->rows == 1)                                                                              \
            scan_lines((strip_format){read_##name, bytes, range}, s, first, count, sums, true);                        \
        else                                                                                                           \
            scan_lines((strip_format){read_##name, bytes, range}, s, first, count, sums, false);                       \
    }                                                                                                                  \
    static void stack_##name(const stretch *s, int first, int count, strip_stack stack)                                \
    {                                                                                                                  \
        stack_lines((strip_format){read_##name, bytes, range}, s, first, count, stack);                                \
    }                                                                                                                  \
    static const type_kernels name##_kernels = {scan_##name, stack_##name, range, fine};

TYPE_KERNELS(q4_0, 8 * sizeof(block_q4_0), CODES_4_BITS, false)
TYPE_KERNELS(q4_1, 8 * sizeof(block_q4_1), CODES_4_BITS, false)
TYPE_KERNELS(q5_0, 8 * sizeof(block_q5_0), CODES_5_BITS, false)
TYPE_KERNELS(q5_1, 8 * sizeof(block_q5_1), CODES_5_BITS, false)
TYPE_KERNELS(q8_0, 8 * sizeof(block_q8_0), CODES_SIGNED, false)
TYPE_KERNELS(iq4_nl, 8 * sizeof(block_iq4_nl), CODES_SIGNED, false)
TYPE_KERNELS(mxfp4, 8 * sizeof(block_mxfp4), CODES_5_BITS, false)
TYPE_KERNELS(q2_k, sizeof(block_q2_k), CODES_4_BITS, true)
TYPE_KERNELS(q3_k, sizeof(block_q3_k), CODES_4_BITS, true)
TYPE_KERNELS(q4_k, sizeof(block_q4_k), CODES_4_BITS, false)
TYPE_KERNELS(q5_k, sizeof(block_q5_k), CODES_5_BITS, false)
TYPE_KERNELS(q6_k, sizeof(block_q6_k), CODES_6_BITS, true)
TYPE_KERNELS(iq4_xs, sizeof(block_iq4_xs), CODES_SIGNED, false)
TYPE_KERNELS(tq2_0, sizeof(block_tq2_0), CODES_4_BITS, false)
TYPE_KERNELS(expanded, sizeof(expanded), CODES_SIGNED, true)

static const type_kernels *kernels_for(quant_type type)
{
    static const type_kernels *const table[QUANT_TYPE_LIMIT] = {
        [QUANT_Q4_0] = &q4_0_kernels,     [QUANT_Q4_1] = &q4_1_kernels,   [QUANT_Q5_0] = &q5_0_kernels,
        [QUANT_Q5_1] = &q5_1_kernels,     [QUANT_Q8_0] = &q8_0_kernels,   [QUANT_IQ4_NL] = &iq4_nl_kernels,
        [QUANT_MXFP4] = &mxfp4_kernels,   [QUANT_Q2_K] = &q2_k_kernels,   [QUANT_Q3_K] = &q3_k_kernels,
        [QUANT_Q4_K] = &q4_k_kernels,     [QUANT_Q5_K] = &q5_k_kernels,   [QUANT_Q6_K] = &q6_k_kernels,
        [QUANT_IQ4_XS] = &iq4_xs_kernels, [QUANT_TQ2_0] = &tq2_0_kernels,
    };
    return expander_for(type) ? &expanded_kernels : table[type];
}

static void multiply_few(const product *p, const type_kernels *k)
{
    int most = NEAR_PACKETS / p->rows;
    for (int first = 0; first < p->outputs; first += LANES) {
        vfloat sums[FEW_ROWS][LANES];
        memset(sums, 0, (size_t)p->rows * sizeof sums[0]);
        for (int n = 0; n * PACKET_VALUES < p->inputs; n += most) {
            stretch s = stretch_of(p, n, most);
            k->scan(&s, first, MIN(LANES, p->outputs - first), sums);
        }
        for (int r = 0; r < p->rows; r++)
            store(&p->sums[r][first], sum_each(sums[r]));
    }
}

static void fill_panel(panel *w, const stretch *s, const type_kernels *k)
{
    for (int first = 0; first < ROUND_UP(s->p->outputs, TILE_VECTORS * LANES); first += LANES) {
        strip_stack stack;
        int count = MIN(LANES, s->p->outputs - first);
        if (count < LANES)
            memset(stack, 0, sizeof stack);
        k->stack(s, first, count, stack);
        turn_stack(w, first, stack, has_offset(k->range) ? 6 : 5);
    }
}

static void multiply_tiled(const product *p, const type_kernels *k)
{
    panel w;
    memset(p->sums, 0, (size_t)ROUND_UP(p->rows, TILE_ROWS) * sizeof p->sums[0]);
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        stretch s = stretch_of(p, n, 1);
        fill_panel(&w, &s, k);
        for (int r = 0; r < p->rows; r += TILE_ROWS) {
            const packet *in[TILE_ROWS];
            for (int i = 0; i < TILE_ROWS; i++)
                in[i] = (const packet *)p->in[MIN(r + i, p->rows - 1)] + n;
            adders[k->range][k->fine](&w, p->outputs, in, p->sums + r);
        }
    }
}

static void multiply_blocks(const product *p)
{
    (p->tiled ? multiply_tiled : multiply_few)(p, kernels_for(p->type));
}

void IN_VARIANT(install_blocks)(kernels *k)
{
    k->quantize = quantize;
    k->multiply_blocks = multiply_blocks;
}
