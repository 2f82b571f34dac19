/* The register tile of integer products: one or a few bundles by up to TILE_ROWS rows. */
#pragma once

#include "backend/cpu/kernels/bundles.h"

/* ---- Codes. The eight words of a block of 32 are stored in as many vectors as a code has bits. ---- */

/* Some bits of each byte of a word, and their place among the stored vectors. */
typedef struct piece {
    int shift, bits, vector, place;
} piece;

enum { MOST_PIECES = 3 };

/* A piece has no bits past a word's last. As many words as can be are whole, and cost one AND. */
INLINE piece piece_of(int bits, int word, int index)
{
    static const piece cut_words[7][8][MOST_PIECES] = {
        [3][6] = {{0, 2, 0, 6}, {2, 1, 2, 6}},
        [3][7] = {{0, 2, 1, 6}, {2, 1, 2, 7}},
        [5][5] = {{0, 3, 0, 5}, {3, 2, 3, 5}},
        [5][6] = {{0, 3, 1, 5}, {3, 2, 4, 5}},
        [5][7] = {{0, 3, 2, 5}, {3, 1, 3, 7}, {4, 1, 4, 7}},
        [6][3] = {{0, 2, 0, 6}, {2, 2, 1, 6}, {4, 2, 2, 6}},
        [6][7] = {{0, 2, 3, 6}, {2, 2, 4, 6}, {4, 2, 5, 6}},
    };
    if (bits < 7 && cut_words[bits][word][0].bits)
        return cut_words[bits][word][index];
    int in_a_byte = 8 / bits, whole = bits == 6 ? word - word / 4 : word;
    return index ? (piece){0} : (piece){0, bits, whole / in_a_byte, whole % in_a_byte * bits};
}

INLINE vbits piece_mask(piece p)
{
    return each_byte(((1u << p.bits) - 1) << p.shift);
}

typedef struct code_layout {
    int bits;    /* of a packed code; 0 for the bytes of a `bundle` */
    int bundles; /* that a tile spans; more than 1 only for those */
    code_format format;
} code_layout;

INLINE size_t block_bytes(code_layout l)
{
    return (size_t)(l.bits ? l.bits : 8) * WORD_BYTES;
}

INLINE vbits read_word(code_layout l, const uint8_t *block, int word)
{
    if (!l.bits)
        return load_bits(block + word * WORD_BYTES);
    vbits codes = {0};
    UNROLLED_FOR (int i = 0; i < MOST_PIECES; i++) {
        piece p = piece_of(l.bits, word, i);
        codes |= load_bits(block + p.vector * WORD_BYTES) >> (p.place - p.shift) & piece_mask(p);
    }
    return ready_codes(l.format, codes);
}

/* ---- The tile ---- */

enum { MOST_VECTORS = 4 };

typedef struct tile {
    const uint8_t *codes;
    const bundle *scaled_by;
    int blocks;
    const packet *in[TILE_ROWS];
    const void *ahead[STREAMS]; /* what to ask for, */
    size_t ahead_step;          /* and how much further with each block */
    float *sums;                /* the first row's; the others follow at PANEL */
} tile;

typedef vbits tile_sums[TILE_ROWS][MOST_VECTORS];

INLINE int tile_vectors(code_layout l)
{
    return l.bundles * PACKED_LINES / LANES;
}

/* How far vector `v` of a tile lies from the first, in any field of its bundles. */
INLINE size_t vector_offset(int v)
{
    return (size_t)(v * LANES / PACKED_LINES) * sizeof(bundle) + (size_t)(v * LANES % PACKED_LINES) * 4;
}

/* The integer sums of a block, or of half of a fine one. They are as add_total takes them. */
INLINE void dot_tile(code_layout l, int rows, const tile *t, size_t block, int half, tile_sums totals)
{
    code_range range = l.format.range;
    int words = l.format.fine ? 4 : 8;
    const uint8_t *at = t->codes + block * block_bytes(l);
    tile_sums chains = {0};
    UNROLLED_FOR (int i = 0; i < words; i++) {
        vbits codes[MOST_VECTORS];
        UNROLLED_FOR (int v = 0; v < tile_vectors(l); v++)
            codes[v] = read_word(l, at + vector_offset(v), 4 * half + i);
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            vbits x = splat_bits(t->in[r]->codes[i % 4][2 * block + (size_t)(half + i / 4)]);
            UNROLLED_FOR (int v = 0; v < tile_vectors(l); v++) {
                chains[r][v] = DOT_IS_WIDE && i == 0 ? dot_more((vbits)splat(ROUNDER), codes[v], x)
                                                     : extend_chain(range, i, chains[r][v], codes[v], x);
                SETTLE(chains[r][v]);
                if (i + 1 < words && (i + 1) % chain_length(range))
                    continue;
                totals[r][v] = dot_end(chains[r][v]) + (i < chain_length(range) ? (vbits){0} : totals[r][v]);
                SETTLE(totals[r][v]);
            }
        }
    }
}

/* Adds the integer sum of a block, or of half of a fine one, with its scales. With DOT_IS_WIDE `total` has ROUNDER's
 * bits added, and so is the float that is ROUNDER more than the sum: one multiply-add both converts and scales it. */
INLINE vfloat add_total(code_format f, vfloat sum, vbits total, const packet *in, const bundle *by, int lane,
                        size_t block, int half)
{
    size_t g = 2 * block + (size_t)half;
    vfloat row_scale = splat(in->scale[2 * block]), line_scale = load(&by->scale[g][lane]);
    if (has_offset(f.range))
        sum = fmadd(splat(f.fine ? in->sum[g] : in->blocks[block].sum), load(&by->offset[g][lane]), sum);
    if (DOT_IS_WIDE)
        return fmadd(fmadd((vfloat)total, row_scale, splat(in->blocks[block].lift)), line_scale, sum);
    return fmadd(to_floats(total), row_scale * line_scale, sum);
}

/* A packed block, with its share of the scale fields, is at most one cache line longer than its codes. */
INLINE void ask_ahead(code_layout l, const tile *t, size_t block)
{
    UNROLLED_FOR (size_t line = 0; line <= (size_t)l.bits / STREAMS; line++)
        UNROLLED_FOR (int i = 0; i < STREAMS; i++)
            prefetch(t->ahead[i], block * t->ahead_step + line * ALIGNMENT);
}

/* Adds a block, or half of a fine one. The tile's sums are in `held`, or in memory if that is NULL. */
INLINE void add_part(code_layout l, int rows, const tile *t, size_t block, int half, vfloat (*held)[MOST_VECTORS])
{
    tile_sums totals = {0};
    dot_tile(l, rows, t, block, half, totals);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        UNROLLED_FOR (int v = 0; v < tile_vectors(l); v++) {
            float *at = t->sums + r * PANEL + v * LANES;
            const bundle *by = t->scaled_by + v * LANES / PACKED_LINES;
            vfloat sum = add_total(l.format, held ? held[r][v] : load(at), totals[r][v], t->in[r], by,
                                   v * LANES % PACKED_LINES, block, half);
            if (held)
                held[r][v] = sum;
            else
                store(at, sum);
        }
    }
    if (!held) /* or values that both halves use would be kept in registers that there are not */
        __asm__("" ::: "memory");
}

/* The sums of a small tile stay in registers. */
INLINE void add_tile(code_layout l, int rows, const tile *work)
{
    tile t = *work;
    bool held = rows * tile_vectors(l) <= TILE_VECTORS * 2;
    vfloat sums[TILE_ROWS][MOST_VECTORS] = {0};
    UNROLLED_FOR (int r = 0; r < rows * held; r++)
        UNROLLED_FOR (int v = 0; v < tile_vectors(l); v++)
            sums[r][v] = load(t.sums + r * PANEL + v * LANES);
    for (size_t block = 0; block < (size_t)t.blocks; block++) {
        ask_ahead(l, &t, block);
        UNROLLED_FOR (int half = 0; half < 1 + l.format.fine; half++)
            add_part(l, rows, &t, block, half, held ? sums : NULL);
    }
    UNROLLED_FOR (int r = 0; r < rows * held; r++)
        UNROLLED_FOR (int v = 0; v < tile_vectors(l); v++)
            store(t.sums + r * PANEL + v * LANES, sums[r][v]);
}

/* A tile for each number of rows, from 1 on. */
typedef void (*const tile_adders[TILE_ROWS])(const tile *t);

#define TILE_ADDER(name, rows, layout)                                                                                 \
    static void add_##name##_##rows(const tile *t)                                                                     \
    {                                                                                                                  \
        add_tile(layout, rows, t);                                                                                     \
    }

/* Tall tiles do not fit the registers of `plain`, and with a sanitizer they would be most of the build's time. */
#if (VECTOR_BYTES == 16 && !DOT_IS_WIDE) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { TALLEST_TILE = 2 };
#define TILE_ADDERS(name, layout)                                                                                      \
    TILE_ADDER(name, 1, layout)                                                                                        \
    TILE_ADDER(name, 2, layout)                                                                                        \
    static tile_adders name##_tiles = {add_##name##_1, add_##name##_2};
#else
enum { TALLEST_TILE = TILE_ROWS };
#define TILE_ADDERS(name, layout)                                                                                      \
    TILE_ADDER(name, 1, layout)                                                                                        \
    TILE_ADDER(name, 2, layout)                                                                                        \
    TILE_ADDER(name, 3, layout)                                                                                        \
    TILE_ADDER(name, 4, layout)                                                                                        \
    static tile_adders name##_tiles = {add_##name##_1, add_##name##_2, add_##name##_3, add_##name##_4};
#endif

/* Adds t times packet `n` of rows [first, first + count) to their sums, from `line` on. */
INLINE void run_tile(tile_adders *add, tile *t, const product *p, int line, int n, int first, int count)
{
    for (int i = 0; i < count; i++)
        t->in[i] = (const packet *)p->in[first + i] + n;
    t->sums = &p->sums[first][line];
    (*add)[count - 1](t);
}

/* Rows are shared out evenly, since a tile of one row is the least efficient. */
INLINE int next_tile_rows(int rows_left)
{
    return MIN(rows_left == 5 || rows_left == 6 ? 3 : rows_left, TALLEST_TILE);
}

/* As run_tile, for all rows. */
INLINE void run_tiles(tile_adders *add, tile *t, const product *p, int line, int n)
{
    for (int r = 0, rows; r < p->rows; r += rows) {
        rows = next_tile_rows(p->rows - r);
        run_tile(add, t, p, line, n, r, rows);
    }
}
