/* Products with one band of an EXL3 weight, and the rotations on both sides.
 *
 * Each *block* of 128 inputs is rotated and rounded to words with one scale, which meet the codes in exact integer
 * sums. Those are scaled and added in rising order, so a row has the same bits whichever path it takes.
 * Sums are in *lane order*: for each LANES groups (trellis_codes.h), their first outputs and then their second ones. */
#include "backend/cpu/kernels/trellis_codes.h"

enum {
    BLOCK_VECTORS = TRELLIS_BLOCK / LANES,
    BLOCK_SLABS = TRELLIS_BLOCK / TRELLIS_SIDE,
    PAIRS = TRELLIS_BLOCK / 2,
    STRIP = TILE_VECTORS * LANES, /* the outputs of a register tile */
    MOST_TILE_ROWS = DOT_IS_WIDE || QUADS == 4 ? 6 : 4,

    /* The largest input, and the pairs that one sum takes, are such that no sum overflows 32 bits. */
    MUL1_PEAK = 16384,
    FOLDED_PEAK = 4096,
    FOLDED_PAIRS = 8,
};

/* ---- Rotations ---- */

INLINE void butterflies(vfloat v[BLOCK_VECTORS], int gap)
{
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++) {
        if (!(i & gap)) {
            vfloat a = v[i], b = v[i + gap];
            v[i] = a + b;
            v[i + gap] = a - b;
        }
    }
}

INLINE void swap_all_quads(vfloat v[BLOCK_VECTORS])
{
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i += QUADS)
        swap_quads((vbits *)v + i, 1);
}

/* H without its factor, and then swap_all_quads. */
INLINE void rotate(vfloat v[BLOCK_VECTORS])
{
    vfloat odd = (vfloat)(lane_numbers() << 31 | (vbits)splat(1));
    vfloat upper = (vfloat)(lane_numbers() >> 1 << 31 | (vbits)splat(1));
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++) {
        vbits x = (vbits)fmadd(odd_lanes(v[i]), odd, even_lanes(v[i]));
        v[i] = fmadd((vfloat)zip_high_pairs(x, x), upper, (vfloat)zip_low_pairs(x, x));
    }
    UNROLLED_FOR (int gap = 1; gap < BLOCK_VECTORS; gap *= 2)
        butterflies(v, gap);
    swap_all_quads(v);
    UNROLLED_FOR (int gap = 1; gap < QUADS; gap *= 2)
        butterflies(v, gap);
}

/* Where `rotate` leaves the pair that starts at an input. */
INLINE int pair_of(int input)
{
    int vector = input / LANES, quad = input / 4 % QUADS;
    return (vector / QUADS * QUADS + quad) / 2 * LANES + vector % QUADS * 4 + input % 4;
}

/* A NaN or an infinity among the values ends up in the scale. */
INLINE void round_block(const vfloat v[BLOCK_VECTORS], bool mul1, turned_block *out)
{
    vbits sizes = {0}, totals = {0};
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++)
        sizes = larger_bits(sizes, (vbits)v[i] & 0x7fffffff);
    float peak = float_from_bits(largest_bits(sizes)), largest = mul1 ? MUL1_PEAK : FOLDED_PEAK;
    vfloat inverse = splat(peak > 1e-30f ? largest / peak : 0);
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i += 2) {
        vbits low = (vbits)fmadd(v[i], inverse, splat(ROUNDER)), high = (vbits)fmadd(v[i + 1], inverse, splat(ROUNDER));
        vwords pairs = join_words(low, high << 16);
        store_bits(out->pairs + i / 2 * LANES, (vbits)pairs);
        totals = dot_words(totals, pairs, splat_words(1));
    }
    float total = sum_lanes(to_floats(totals));
    out->start = mul1 ? (uint32_t)(int32_t)(total * (TRELLIS_MUL1_LEAST / TRELLIS_MUL1_STEP)) : 0;
    out->scale = peak * ((mul1 ? TRELLIS_MUL1_STEP : FOLDED_STEP) / largest);
}

static void turn_row(trellis_codebook codebook, const float *in, const uint16_t *scales, int count, turned_rows out)
{
    for (int first = 0; first < count; first += TRELLIS_BLOCK) {
        vfloat v[BLOCK_VECTORS];
        UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++) {
            int at = first + i * LANES;
            v[i] = splat(0);
            if (at < count)
                v[i] = load(in + at) * load_halves(scales + at);
        }
        rotate(v);
        round_block(v, codebook == CODEBOOK_MUL1, out.blocks + (size_t)first / TRELLIS_BLOCK * out.stride);
    }
}

static void turn_sums(const trellis_product *p, float sums[TRELLIS_BLOCK])
{
    enum { RUN = MIN(LANES, 8) }; /* outputs that are neighbours in lane order too */
    vfloat v[BLOCK_VECTORS];
    UNROLLED_FOR (int o = 0; o < TRELLIS_BLOCK; o += RUN) {
        int group = o / 16 * 8 + o % 8, at = (group / LANES * 2 + o / 8 % 2) * LANES + group % LANES;
        memcpy((float *)v + o, sums + at, RUN * sizeof *sums);
    }
    rotate(v);
    swap_all_quads(v);
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++)
        store(sums + i * LANES, v[i] * (load_halves(p->out_scales + i * LANES) * (1.0f / TRELLIS_BLOCK)));
}

INLINE void add_sums(float *sums, vbits whole, const turned_block *x)
{
    store(sums, fmadd(to_floats(whole), splat(x->scale), load(sums)));
}

/* ---- Decoding ---- */

/* The codes of a strip. */
typedef struct code_panel {
    vwords pairs[PAIRS][TILE_VECTORS];
} code_panel;

/* For one row the codes go straight into the sums. Otherwise they go into the panel, or only their states do. */
typedef enum destination { TO_SUMS, TO_PANEL, STATES_TO_PANEL } destination;

typedef struct block_reading {
    const uint8_t *slabs[BLOCK_SLABS];
    const uint8_t *next; /* block, which is asked for meanwhile */
    const turned_block *rows;
    float *sums;
    code_panel *panel;
} block_reading;

/* For LANES groups from `first`. The last two arguments are constants. Each slab is read while the one before it is
 * decoded, or the multipliers would wait for it: that is a fifth faster with AVX-512 on Zen 5. */
INLINE void decode_groups(const block_reading *b, int first, int half_bits, destination to)
{
    size_t bytes = 2 * (size_t)half_bits * LANES;
    const uint8_t *later = b->next;
    const turned_block *row = b->rows;
    code_panel *panel = b->panel;
    vbits whole[2] = {0};
    group_bits next = read_groups(b->slabs[0], first, half_bits);
    for (unsigned slab = 0; slab < BLOCK_SLABS; slab++) {
        group_bits g = next;
        next = read_groups(b->slabs[(slab + 1) % BLOCK_SLABS], first, half_bits);
        UNROLLED_FOR (size_t i = 0; i < bytes; i += ALIGNMENT)
            prefetch(later, ((size_t)first / LANES * BLOCK_SLABS + slab) * bytes + i);
        int first_pair = pair_of((int)slab * TRELLIS_SIDE);
        const uint32_t *x = row->pairs + first_pair;
        vwords(*out)[TILE_VECTORS] = panel->pairs + first_pair;
        UNROLLED_FOR (int position = 0; position < HALF_GROUP; position++) {
            int pair = pair_of(input_at(position)), output = output_at(position);
            vwords codes = paired_states(&g, position, half_bits);
            if (to != STATES_TO_PANEL)
                codes = mul1_codes(codes);
            if (to == TO_SUMS)
                whole[output] = dot_words(whole[output], codes, (vwords)splat_bits(x[pair]));
            else
                out[pair][(size_t)first / LANES * 2 % TILE_VECTORS + (size_t)output] = codes;
        }
    }
    if (to == TO_SUMS)
        UNROLLED_FOR (int i = 0; i < 2; i++)
            add_sums(b->sums + 2 * first + i * LANES, whole[i] + row->start, row);
}

/* Under a sanitizer one copy serves all widths, since a copy for each is too slow to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_INSTRUMENTED true
#else
#define IS_INSTRUMENTED false
#endif

INLINE void decode_strip_to(const block_reading *b, int column, int half_bits, destination to)
{
    for (int first = column / 2; first < (column + STRIP) / 2; first += LANES) {
        bool mul1 = to != STATES_TO_PANEL; /* which alone has half rates */
        if (IS_INSTRUMENTED)
            decode_groups(b, first, half_bits, to);
        else if (half_bits == 8)
            decode_groups(b, first, 8, to);
        else if (half_bits == 6)
            decode_groups(b, first, 6, to);
        else if (half_bits == 4)
            decode_groups(b, first, 4, to);
        else if (half_bits == 10)
            decode_groups(b, first, 10, to);
        else if (half_bits == 12)
            decode_groups(b, first, 12, to);
        else if (half_bits == 14)
            decode_groups(b, first, 14, to);
        else if (half_bits == 16)
            decode_groups(b, first, 16, to);
        else if (half_bits == 7 && mul1)
            decode_groups(b, first, 7, to);
        else if (half_bits == 5 && mul1)
            decode_groups(b, first, 5, to);
        else if (half_bits == 3 && mul1)
            decode_groups(b, first, 3, to);
        else
            decode_groups(b, first, 2, to);
    }
}

static void add_block(const block_reading *b, int half_bits)
{
    for (int column = 0; column < TRELLIS_BLOCK; column += STRIP)
        decode_strip_to(b, column, half_bits, TO_SUMS);
}

INLINE void fold_panel(code_panel *panel, trellis_codebook codebook)
{
    for (int i = 0; i < PAIRS; i++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            panel->pairs[i][v] = folded_codes(panel->pairs[i][v], codebook);
}

static void decode_strip(const block_reading *b, int column, trellis_form form)
{
    if (form.codebook == CODEBOOK_MUL1) {
        decode_strip_to(b, column, form.half_bits, TO_PANEL);
        return;
    }
    decode_strip_to(b, column, form.half_bits, STATES_TO_PANEL);
    if (form.codebook == CODEBOOK_MCG)
        fold_panel(b->panel, CODEBOOK_MCG);
    else
        fold_panel(b->panel, CODEBOOK_3INST);
}

/* ---- A panel times rows ---- */

/* `rows` is a constant. Each sum takes `depth` pairs. */
INLINE void add_tile(const code_panel *panel, int depth, const turned_block *x, float *sums, int rows)
{
    for (int first = 0; first < PAIRS; first += depth) {
        vbits whole[MOST_TILE_ROWS][TILE_VECTORS];
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                whole[r][v] = splat_bits(x[r].start);
        for (int i = first; i < first + depth; i++)
            UNROLLED_FOR (int r = 0; r < rows; r++)
                UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                    whole[r][v] = dot_words(whole[r][v], panel->pairs[i][v], (vwords)splat_bits(x[r].pairs[i]));
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                add_sums(sums + r * TRELLIS_BLOCK + v * LANES, whole[r][v], x + r);
    }
}

static void add_panel(const code_panel *panel, int depth, const turned_block *x, float *sums, int rows)
{
    for (int count; rows > 0; rows -= count, x += count, sums += count * TRELLIS_BLOCK) {
        count = rows <= MOST_TILE_ROWS ? rows : MIN(DIVIDE_UP(rows, 2), MOST_TILE_ROWS);
        UNROLLED_FOR (int known = 1; known <= MOST_TILE_ROWS; known++)
            if (count == known)
                add_tile(panel, depth, x, sums, known);
    }
}

static void multiply_trellis(const trellis_product *p)
{
    code_panel panel;
    uint8_t last_slab[4 * GROUPS * MOST_BITS + OVERREAD_BYTES];
    size_t slab_bytes = TRELLIS_SLAB_TILES * (size_t)trellis_tile_bytes(p->form);
    bool mul1 = p->form.codebook == CODEBOOK_MUL1;
    block_reading b = {.next = p->band, .sums = p->sums, .panel = &panel};
    memset(p->sums, 0, (size_t)p->rows * TRELLIS_BLOCK * sizeof *p->sums);
    for (int first = 0; first < p->inputs; first += TRELLIS_BLOCK) {
        for (int i = 0; i < BLOCK_SLABS; i++, b.next += slab_bytes)
            b.slabs[i] = b.next;
        if (first + TRELLIS_BLOCK >= p->inputs) {
            memset(last_slab + slab_bytes, 0, OVERREAD_BYTES);
            b.slabs[BLOCK_SLABS - 1] = memcpy(last_slab, b.slabs[BLOCK_SLABS - 1], slab_bytes);
        }
        b.rows = p->in.blocks + (size_t)first / TRELLIS_BLOCK * p->in.stride;
        for (size_t i = 0; i < (size_t)MIN(p->rows, FEW_ROWS) * sizeof *b.rows; i += ALIGNMENT)
            prefetch(b.rows, p->in.stride * sizeof *b.rows + i);
        if (mul1 && p->rows == 1) {
            add_block(&b, p->form.half_bits);
            continue;
        }
        for (int column = 0; column < TRELLIS_BLOCK; column += STRIP) {
            decode_strip(&b, column, p->form);
            add_panel(&panel, mul1 ? PAIRS : FOLDED_PAIRS, b.rows, p->sums + column, p->rows);
        }
    }
    for (int r = 0; r < p->rows; r++)
        turn_sums(p, p->sums + r * TRELLIS_BLOCK);
}

void IN_VARIANT(install_trellis)(kernels *k)
{
    k->turn_row = turn_row;
    k->multiply_trellis = multiply_trellis;
}
