/* Products of 8-bit activations and quantized weights in the file's layout. Sums within a group are exact integers. */
#include "backend/cpu/kernels/strips.h"
#include "quant/codebooks.h"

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
            vfloat sum = s.scale * to_floats(dot_end(sums));
            store(&out->sum[4 * part], sum);
            store(&out->block_sum[4 * part], even_lanes(sum) + odd_lanes(sum));
        }
    }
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

static const uint8_t *copy_stretch(const stretch *s, const uint8_t *at, expanded *spare)
{
    if (s->expand) {
        for (size_t i = 0; i < s->bytes; i += ALIGNMENT)
            prefetch(at, 2 * s->p->line_bytes + i);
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

INLINE strip read_strip(strip_format f, const uint8_t *at, int part)
{
    strip s = f.read(at, part);
    if (is_shifted(f.codes.range))
        s.offset = s.scale * -128;
    return s;
}

/* ---- Few rows: a lane is a group of inputs, and lanes are added at the end of the line ----
 * Bound by memory: each weight is read and unpacked once. Every row count adds in the same order. */

INLINE vfloat add_strip(code_range range, vfloat sum, const strip *s, const packet *in, int part)
{
    vbits x[4];
    UNROLLED_FOR (int k = 0; k < 4; k++)
        x[k] = load_bits(&in->codes[k][4 * part]);
    vbits total = dot_words(range, 4, s->codes, x);
    if (has_offset(range))
        sum = fmadd(s->offset, load(&in->sum[4 * part]), sum);
    return fmadd(to_floats(total), s->scale * load(&in->scale[4 * part]), sum);
}

/* Adds a stretch of lines [first, first + count) to sums[row][line - first]. */
INLINE void scan_lines(strip_format f, const stretch *s, int first, int count, vfloat (*restrict sums)[LANES])
{
    expanded spare[NEAR_PACKETS];
    const product *p = s->p;
    int rows = p->rows;
    size_t ahead = DIVIDE_UP(PREFETCH_BYTES, s->bytes) * p->line_bytes;
    for (int line = 0; line < count; line++) {
        const uint8_t *at = find_stretch(s, first + line, spare);
        const packet *only = p->in[0];
        vfloat sum = sums[0][line];
        for (int n = s->first, end = n + s->packets; n < end; n++, at += f.bytes) {
            UNROLLED_FOR (int i = 0; i < f.bytes; i += ALIGNMENT)
                prefetch(at, ahead + (size_t)i);
            PARTS_FOR (int part = 0; part < 4; part += QUADS) {
                strip w = read_strip(f, at, part);
                transpose_quads(w.codes);
                UNROLLED_FOR (int k = 0; k < 4; k++)
                    w.codes[k] = ready_codes(f.codes, w.codes[k]);
                sum = add_strip(f.codes.range, sum, &w, only + n, part);
                for (int r = 1; r < rows; r++)
                    sums[r][line] = add_strip(f.codes.range, sums[r][line], &w, (const packet *)p->in[r] + n, part);
            }
        }
        sums[0][line] = sum;
    }
}

/* ---- Many rows: a packet's worth of each line is unpacked into a panel, where a lane is an output ---- */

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

static void turn_stack(panel *to, int first, strip_stack stack, code_format f)
{
    for (int part = 0; part < 4; part += QUADS) {
        for (int field = 0; field < (has_offset(f.range) ? 6 : 5); field++) {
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

/* A panel times a packet of TILE_ROWS rows. */
typedef struct tile_work {
    const panel *w;
    int outputs, groups;
    const packet *in[TILE_ROWS], *next[TILE_ROWS];
    float (*sums)[PANEL];
} tile_work;

INLINE void add_tiles(code_range range, bool fine, const tile_work *work)
{
    tile_work t = *work;
    for (int column = 0; column < t.outputs; column += TILE_VECTORS * LANES) {
        for (int g = 0; g < t.groups; g += fine ? 1 : 2) {
            tile totals = {0};
            dot_tile(range, fine ? 4 : 8, t.w, column, t.in, g, totals);
            UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++) {
                prefetch(work->next[r], (size_t)g * (sizeof(packet) / 14));
                vfloat scale = splat(t.in[r]->scale[g]), sum = splat(fine ? t.in[r]->sum[g] : t.in[r]->block_sum[g]);
                UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                    int at = column + v * LANES;
                    vfloat y = fmadd(to_floats(totals[r][v]), scale * load(&t.w->scale[g][at]), load(&t.sums[r][at]));
                    store(&t.sums[r][at], has_offset(range) ? fmadd(sum, load(&t.w->offset[g][at]), y) : y);
                }
            }
        }
    }
}

typedef void tile_adder(const tile_work *work);

#define TILE_ADDER(name, range, fine)                                                                                  \
    static void name(const tile_work *work)                                                                            \
    {                                                                                                                  \
        add_tiles(range, fine, work);                                                                                  \
    }

TILE_ADDER(add_4_bits, CODES_4_BITS, false)
TILE_ADDER(add_4_bits_fine, CODES_4_BITS, true)
TILE_ADDER(add_5_bits, CODES_5_BITS, false)
TILE_ADDER(add_6_bits_fine, CODES_6_BITS, true)
TILE_ADDER(add_signed, CODES_SIGNED, false)
TILE_ADDER(add_signed_fine, CODES_SIGNED, true)

static tile_adder *const adders[][2] = {
    [CODES_4_BITS] = {add_4_bits, add_4_bits_fine},
    [CODES_5_BITS] = {add_5_bits},
    [CODES_6_BITS] = {NULL, add_6_bits_fine},
    [CODES_SIGNED] = {add_signed, add_signed_fine},
};

/* The weights of the next panel, as runs of memory that are asked for a few cache lines at a time. */
typedef struct lookahead {
    size_t offset, within; /* of the run, and in it */
    size_t run_bytes, gap; /* and from one run's start to the next */
    int lines_left;
} lookahead;

static lookahead look_past(const product *p, int n)
{
    size_t together = p->packed ? LANES : 1, size = together * quant_bytes(p->type, PACKET_VALUES);
    lookahead a = {.offset = (n + 1) * PACKET_VALUES < p->inputs ? (size_t)(n + 1) * size : PANEL * p->line_bytes,
                   .run_bytes = ROUND_UP(size, ALIGNMENT),
                   .gap = together * p->line_bytes};
    a.lines_left = (int)(a.run_bytes / ALIGNMENT) * (p->packed ? PANEL / LANES : PANEL);
    return a;
}

INLINE void look_ahead(lookahead *a, const product *p, int lines)
{
    for (; lines > 0 && a->lines_left > 0; lines--, a->lines_left--) {
        prefetch_far(p->lines, a->offset + a->within + ALIGNMENT - 1);
        a->within += ALIGNMENT;
        if (a->within == a->run_bytes) {
            a->within = 0;
            a->offset += a->gap;
        }
    }
}

void IN_VARIANT(add_panel)(const product *p, code_format f, const panel *w, int n)
{
    int tiles = DIVIDE_UP(p->rows, TILE_ROWS);
    if (n == 0)
        memset(p->sums, 0, (size_t)tiles * TILE_ROWS * sizeof p->sums[0]);
    lookahead ahead = look_past(p, n);
    int share = DIVIDE_UP(ahead.lines_left, tiles);
    tile_work t = {w, p->outputs, MIN(PACKET_VALUES, p->inputs - n * PACKET_VALUES) / 16};
    for (int r = 0; r < p->rows; r += TILE_ROWS) {
        for (int i = 0; i < TILE_ROWS; i++) {
            t.in[i] = (const packet *)p->in[MIN(r + i, p->rows - 1)] + n;
            t.next[i] = r + TILE_ROWS < p->rows ? (const packet *)p->in[MIN(r + TILE_ROWS + i, p->rows - 1)] + n
                                                : (const packet *)p->in[MIN(i, p->rows - 1)] + n + 1;
        }
        t.sums = p->sums + r;
        look_ahead(&ahead, p, share);
        adders[f.range][f.fine](&t);
    }
}

/* ---- The loops above, once for each reader ---- */

typedef struct type_kernels {
    void (*scan)(const stretch *s, int first, int count, vfloat (*sums)[LANES]);
    void (*stack)(const stretch *s, int first, int count, strip_stack stack);
    code_format format;
} type_kernels;

#define TYPE_KERNELS(name, bytes, ...)                                                                                 \
    static void scan_##name(const stretch *s, int first, int count, vfloat(*sums)[LANES])                              \
    {                                                                                                                  \
        scan_lines((strip_format){read_##name, bytes, {__VA_ARGS__}}, s, first, count, sums);                          \
    }                                                                                                                  \
    static void stack_##name(const stretch *s, int first, int count, strip_stack stack)                                \
    {                                                                                                                  \
        stack_lines((strip_format){read_##name, bytes, {__VA_ARGS__}}, s, first, count, stack);                        \
    }                                                                                                                  \
    static const type_kernels name##_kernels = {scan_##name, stack_##name, {__VA_ARGS__}};

TYPE_KERNELS(q4_0, 8 * sizeof(block_q4_0), CODES_4_BITS, false)
TYPE_KERNELS(q4_1, 8 * sizeof(block_q4_1), CODES_4_BITS, false)
TYPE_KERNELS(q5_0, 8 * sizeof(block_q5_0), CODES_5_BITS, false)
TYPE_KERNELS(q5_1, 8 * sizeof(block_q5_1), CODES_5_BITS, false)
TYPE_KERNELS(q8_0, 8 * sizeof(block_q8_0), CODES_SIGNED, false)
TYPE_KERNELS(iq4_nl, 8 * sizeof(block_iq4_nl), CODES_SIGNED, false, codebook_iq4)
TYPE_KERNELS(mxfp4, 8 * sizeof(block_mxfp4), CODES_5_BITS, false, codebook_fp4, 12)
TYPE_KERNELS(q2_k, sizeof(block_q2_k), CODES_4_BITS, true)
TYPE_KERNELS(q3_k, sizeof(block_q3_k), CODES_4_BITS, true)
TYPE_KERNELS(q4_k, sizeof(block_q4_k), CODES_4_BITS, false)
TYPE_KERNELS(q5_k, sizeof(block_q5_k), CODES_5_BITS, false)
TYPE_KERNELS(q6_k, sizeof(block_q6_k), CODES_6_BITS, true)
TYPE_KERNELS(iq4_xs, sizeof(block_iq4_xs), CODES_SIGNED, false, codebook_iq4)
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

void IN_VARIANT(read_panel)(const product *p, int n, panel *w)
{
    const type_kernels *k = kernels_for(p->type);
    stretch s = stretch_of(p, n, 1);
    for (int first = 0; first < ROUND_UP(p->outputs, TILE_VECTORS * LANES); first += LANES) {
        strip_stack stack;
        int count = MIN(LANES, p->outputs - first);
        if (count < LANES)
            memset(stack, 0, sizeof stack);
        k->stack(&s, first, count, stack);
        turn_stack(w, first, stack, k->format);
    }
}

static void multiply_tiled(const product *p, const type_kernels *k)
{
    code_format f = k->format;
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        panel w;
        IN_VARIANT(read_panel)(p, n, &w);
        vbits *codes = (vbits *)w.codes;
        for (size_t i = 0; (f.table || is_shifted(f.range)) && i < sizeof w.codes / VECTOR_BYTES; i++)
            codes[i] = ready_codes(f, codes[i]);
        IN_VARIANT(add_panel)(p, f, &w, n);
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
    IN_VARIANT(install_packed)(k);
}
