/* Products with one band of an EXL3 weight, in floats, with both rotations.
 *
 * Each 32 positions of a tile hold all 16 inputs of two outputs that lie 8 apart. A vector lane takes one such *group*,
 * so that all lanes shift alike and none needs another's sum. Codes and sums are therefore in *lane order*: output
 * 16t + 8h + c of the band stands at 64h + 8t + c. Every sum adds its inputs in rising order, whatever the row count.
 */
#include "backend/cpu/kernels/simd.h"

enum {
    GROUPS = TRELLIS_BLOCK / 2, /* in a slab */
    GROUP_VECTORS = GROUPS / LANES,
    BLOCK_VECTORS = TRELLIS_BLOCK / LANES,
    MOST_HALF_BITS = 16,
    STRIP = TILE_VECTORS * LANES, /* the columns of a register tile */
    SHALLOW = 32,                 /* inputs that are decoded at a time for few rows, to stay in the first-level cache */
};

/* ---- Rotations ---- */

INLINE void butterflies(vfloat *v, int count, int gap)
{
    UNROLLED_FOR (int i = 0; i < count; i++) {
        if (!(i & gap)) {
            vfloat a = v[i], b = v[i + gap];
            v[i] = a + b;
            v[i + gap] = a - b;
        }
    }
}

/* H without its factor. */
INLINE void rotate(vfloat v[BLOCK_VECTORS])
{
    vfloat odd = (vfloat)(lane_numbers() << 31 | (vbits)splat(1));
    vfloat upper = (vfloat)(lane_numbers() >> 1 << 31 | (vbits)splat(1));
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS; i++) {
        vbits x = (vbits)fmadd(odd_lanes(v[i]), odd, even_lanes(v[i]));
        v[i] = fmadd((vfloat)zip_high_pairs(x, x), upper, (vfloat)zip_low_pairs(x, x));
    }
    UNROLLED_FOR (int i = 0; i < BLOCK_VECTORS && QUADS > 1; i += QUADS) {
        swap_quads((vbits *)v + i, 1);
        UNROLLED_FOR (int gap = 1; gap < QUADS; gap *= 2)
            butterflies(v + i, QUADS, gap);
        swap_quads((vbits *)v + i, 1);
    }
    UNROLLED_FOR (int gap = 1; gap < BLOCK_VECTORS; gap *= 2)
        butterflies(v, BLOCK_VECTORS, gap);
}

static void turn_inputs(const trellis_product *p, int row, int first, float turned[TRELLIS_BLOCK])
{
    const float *x = (const float *)p->in[row] + first;
    vfloat v[BLOCK_VECTORS];
    int count = MIN(DIVIDE_UP(p->inputs - first, LANES), BLOCK_VECTORS);
    for (int i = 0; i < count; i++)
        v[i] = load(x + i * LANES) * load_halves(p->in_scales + first + i * LANES);
    for (int i = count; i < BLOCK_VECTORS; i++)
        v[i] = splat(0);
    rotate(v);
    memcpy(turned, v, sizeof v);
}

static void turn_sums(const trellis_product *p, float sums[TRELLIS_BLOCK])
{
    vfloat v[BLOCK_VECTORS];
    for (size_t run = 0; run < TRELLIS_BLOCK / 8; run++)
        memcpy((char *)v + run * 8 * sizeof *sums, sums + run % 2 * GROUPS + run / 2 * 8, 8 * sizeof *sums);
    rotate(v);
    for (int i = 0; i < BLOCK_VECTORS; i++)
        store(sums + i * LANES, v[i] * (load_halves(p->out_scales + i * LANES) * (1.0f / TRELLIS_BLOCK)));
}

/* ---- From a slab to its codes ---- */

/* A group has `half_bits` runs of 16 bits. Window h is run h below the run before it, so each state lies in one. */
typedef struct slab_reader {
    int half_bits;
    uint8_t window_of[2][TRELLIS_SIDE]; /* by h and input, as in lane order */
    uint32_t shift_of[2][TRELLIS_SIDE];
    alignas(ALIGNMENT) uint32_t windows[MOST_HALF_BITS + 1][GROUPS];
} slab_reader;

static void open_reader(slab_reader *s, trellis_form form)
{
    s->half_bits = form.half_bits;
    for (int h = 0; h < 2; h++) {
        for (int i = 0; i < TRELLIS_SIDE; i++) {
            int last_bit = trellis_state_end(form, trellis_position(i, 8 * h)) - 1;
            s->window_of[h][i] = (uint8_t)(last_bit / 16);
            s->shift_of[h][i] = (uint32_t)(15 - last_bit % 16);
        }
    }
}

/* Leaves the top of window 0 open. Reads up to 12 bytes past the slab. */
INLINE void read_groups(slab_reader *s, const uint8_t *slab, int first)
{
    int half_bits = s->half_bits;
    vbits before = {0};
    for (int h = 0; h < half_bits; h += 8) {
        vbits words[4];
        UNROLLED_FOR (int i = 0; i < 4; i++)
            words[i] = load_quads(slab + (first + i) * half_bits / 2 * 4 + 2 * h, 8 * (size_t)half_bits);
        transpose_quads(words);
        UNROLLED_FOR (int k = 0; k < 4; k++) {
            store_bits(&s->windows[h + 2 * k][first], before << 16 | words[k] >> 16);
            store_bits(&s->windows[h + 2 * k + 1][first], before = words[k]);
        }
    }
    vint late = (vint)(lane_numbers() & 1) != 0; /* at a half rate, odd groups start in the middle of a word */
    for (int h = 0; half_bits % 2 && h < half_bits; h++) {
        vfloat own = (vfloat)load_bits(&s->windows[h][first]), next = (vfloat)load_bits(&s->windows[h + 1][first]);
        store_bits(&s->windows[h][first], (vbits)choose(late, next, own));
    }
}

static void read_slab(slab_reader *s, const uint8_t *slab, bool is_last)
{
    size_t slab_bytes = 2 * GROUPS * (size_t)s->half_bits;
    uint8_t padded[2 * GROUPS * MOST_HALF_BITS + 16];
    if (is_last) {
        memset(padded + slab_bytes, 0, 16);
        slab = memcpy(padded, slab, slab_bytes);
    }
    for (size_t i = 0; i < slab_bytes; i += ALIGNMENT)
        prefetch(slab + i, 2048);
    for (int first = 0; first < GROUPS; first += LANES)
        read_groups(s, slab, first);

    /* The run before a group is the last of its neighbour, around the ring of the tile's eight. */
    const uint8_t *last = (const uint8_t *)s->windows + (size_t)(s->half_bits - 1) * sizeof s->windows[0];
    for (int first = 0; first < GROUPS; first += LANES, last += VECTOR_BYTES) {
        vint wraps = (vint)((lane_numbers() + (uint32_t)first) & 7) == 0;
        vbits before = (vbits)choose(wraps, (vfloat)load_bits(last + 7 * 4), (vfloat)load_bits(last - 4));
        store_bits(&s->windows[0][first], before << 16 | (load_bits(&s->windows[0][first]) & 0xffff));
    }
}

/* The F16 in the top half of each lane, after the fold's mask and flip, which leave it normal. */
INLINE vfloat folded(vbits x)
{
    const uint32_t mask = 0x80000000 | (TRELLIS_FOLD_MASK & 0x7fff) << 13;
    return (vfloat)(((vbits)((vint)x >> 3) & mask) ^ (((TRELLIS_FOLD_FLIP & 0x7fff) << 13) + (112u << 23)));
}

/* Without the last rounding to F16. */
INLINE vfloat codes_of(const slab_reader *s, trellis_codebook codebook, int h, int input, int vector)
{
    vbits state = load_bits(&s->windows[s->window_of[h][input]][vector * LANES]) >> s->shift_of[h][input] & 0xffff;
    if (codebook == CODEBOOK_MUL1) {
        vbits x = state * TRELLIS_MUL1_FACTOR, ones = splat_bits(0x01010101);
        if (QUADS == 1) /* NEON's first factor cannot be as large as 128 */
            return fmadd(to_floats(dot_end(dot_start(ones, x ^ 0x80808080))), splat(TRELLIS_MUL1_STEP),
                         splat(TRELLIS_MUL1_LEAST + 512 * TRELLIS_MUL1_STEP));
        return fmadd(to_floats(dot_end(dot_start(x, ones))), splat(TRELLIS_MUL1_STEP), splat(TRELLIS_MUL1_LEAST));
    }
    vbits x = codebook == CODEBOOK_MCG ? state * TRELLIS_MCG_FACTOR : state * TRELLIS_3INST_FACTOR + TRELLIS_3INST_TERM;
    return folded(x) + folded(x << 16);
}

/* ---- One row: codes go straight into the sums ---- */

INLINE void add_slab_of(const slab_reader *s, trellis_codebook codebook, const float *x, float *sums)
{
    for (int h = 0; h < 2; h++, sums += GROUPS) {
        vfloat own[GROUP_VECTORS];
        UNROLLED_FOR (int v = 0; v < GROUP_VECTORS; v++)
            own[v] = load(sums + v * LANES);
        for (int i = 0; i < TRELLIS_SIDE; i++)
            UNROLLED_FOR (int v = 0; v < GROUP_VECTORS; v++)
                own[v] = fmadd(codes_of(s, codebook, h, i, v), splat(x[i]), own[v]);
        UNROLLED_FOR (int v = 0; v < GROUP_VECTORS; v++)
            store(sums + v * LANES, own[v]);
    }
}

static void add_slab(const slab_reader *s, trellis_codebook codebook, const float *x, float *sums)
{
    if (codebook == CODEBOOK_MUL1)
        add_slab_of(s, CODEBOOK_MUL1, x, sums);
    else if (codebook == CODEBOOK_MCG)
        add_slab_of(s, CODEBOOK_MCG, x, sums);
    else
        add_slab_of(s, CODEBOOK_3INST, x, sums);
}

/* ---- More rows: codes go into a panel, by strip, input and column ---- */

typedef struct code_panel {
    int depth; /* inputs */
    alignas(ALIGNMENT) float codes[TRELLIS_BLOCK * TRELLIS_BLOCK];
} code_panel;

INLINE void decode_slab_of(const slab_reader *restrict s, trellis_codebook codebook, float *restrict codes, int depth)
{
    for (int h = 0; h < 2; h++, codes += GROUPS * depth)
        for (int i = 0; i < TRELLIS_SIDE; i++)
            UNROLLED_FOR (int v = 0; v < GROUP_VECTORS; v++)
                *(vfloat *)(codes + (v / TILE_VECTORS * depth + i) * STRIP + v % TILE_VECTORS * LANES) =
                    codes_of(s, codebook, h, i, v);
}

static void decode_slab(const slab_reader *s, trellis_codebook codebook, code_panel *panel, int first)
{
    float *codes = panel->codes + first * STRIP;
    if (codebook == CODEBOOK_MUL1)
        decode_slab_of(s, CODEBOOK_MUL1, codes, panel->depth);
    else if (codebook == CODEBOOK_MCG)
        decode_slab_of(s, CODEBOOK_MCG, codes, panel->depth);
    else
        decode_slab_of(s, CODEBOOK_3INST, codes, panel->depth);
}

enum { MOST_TILE_ROWS = 6 };

/* Rows of `x` and of `sums` are TRELLIS_BLOCK apart. */
INLINE void add_tile(const float *codes, int depth, const float *x, float *sums, int rows)
{
    vfloat own[MOST_TILE_ROWS][TILE_VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            own[r][v] = load(sums + r * TRELLIS_BLOCK + v * LANES);
    for (int i = 0; i < depth; i++, codes += STRIP)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                own[r][v] = fmadd(load(codes + v * LANES), splat(x[r * TRELLIS_BLOCK + i]), own[r][v]);
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            store(sums + r * TRELLIS_BLOCK + v * LANES, own[r][v]);
}

static void add_panel(const code_panel *panel, const float *x, float *sums, int rows)
{
    for (int r = 0, count; r < rows; r += count, x += count * TRELLIS_BLOCK, sums += count * TRELLIS_BLOCK) {
        count = rows - r == 8 ? 4 : MIN(rows - r, MOST_TILE_ROWS);
        for (int column = 0; column < TRELLIS_BLOCK; column += STRIP)
            UNROLLED_FOR (int known = 1; known <= MOST_TILE_ROWS; known++)
                if (count == known)
                    add_tile(panel->codes + column * panel->depth, panel->depth, x, sums + column, known);
    }
}

static void multiply_trellis(const trellis_product *p)
{
    alignas(ALIGNMENT) float turned[TRELLIS_ROWS * TRELLIS_BLOCK];
    code_panel panel;
    panel.depth = p->rows > FEW_ROWS ? TRELLIS_BLOCK : SHALLOW;
    slab_reader reader;
    open_reader(&reader, p->form);
    memset(p->sums, 0, (size_t)p->rows * TRELLIS_BLOCK * sizeof *p->sums);
    const uint8_t *slab = p->band;
    for (int first = 0; first < p->inputs; first += TRELLIS_BLOCK) {
        for (int r = 0; r < p->rows; r++)
            turn_inputs(p, r, first, turned + r * TRELLIS_BLOCK);
        for (int i = 0; i < TRELLIS_BLOCK; i += TRELLIS_SIDE) {
            read_slab(&reader, slab, first + TRELLIS_BLOCK >= p->inputs && i + TRELLIS_SIDE == TRELLIS_BLOCK);
            slab += TRELLIS_SLAB_TILES * trellis_tile_bytes(p->form);
            if (p->rows == 1) {
                add_slab(&reader, p->form.codebook, turned + i, p->sums);
                continue;
            }
            int in_panel = i % panel.depth;
            decode_slab(&reader, p->form.codebook, &panel, in_panel);
            if (in_panel + TRELLIS_SIDE == panel.depth)
                add_panel(&panel, turned + i - in_panel, p->sums, p->rows);
        }
    }
    for (int r = 0; r < p->rows; r++)
        turn_sums(p, p->sums + r * TRELLIS_BLOCK);
}

void IN_VARIANT(install_trellis)(kernels *k)
{
    k->multiply_trellis = multiply_trellis;
}
