#version 450
// builds: plain
/* The ratings of the select step, as words of the same order, none of them 0. Grid: (run of blocks, row).
 * A thread multiplies RATED_CELLS keys with EACH heads at a time, and the CREWS share out the heads. */
#define WITHOUT_TEAMS
#include "common.glsl"
#include "block_args.h"

ARGS(rate_args);
CONSTANT(0, KEY_SIZE);
CONSTANT(1, VALUE_SIZE);
CONSTANT(5, STRIDE);
CONSTANT(6, EACH);
CONSTANT(7, CREWS);
CONSTANT(8, BANKS);

#include "cells.glsl"
#include "cell_reading.glsl"
#include "places.glsl"

READS(0, row, rows);
READS(1, int, pages);
READS(2, uvec2, queries);
READS(3, float, shares);
WRITES(4, uint, ratings);

const int CREW = THREADS / CREWS, HEADS = CREWS * EACH, QUADS = KEY_SIZE / 4;
const int CELLS = (PAGE_CELLS + STRIDE - 1) / STRIDE;

/* blocks.c counts these bytes. */
shared vec4 query_lines[HEADS * QUADS];
shared float crew_sums[RATED_CELLS * THREADS];

#define MEMBER (THREAD & CREW - 1)

cell_place places[RATED_CELLS];
float sums[RATED_CELLS];

raw_piece load_key(int c, int piece)
{
    return gather_piece(run(0, places[c].page_at, KEY_TYPE, KEY_PIECES, true, CELLS), BANKS, places[c].bank,
                        places[c].cell, piece);
}

float add_products(vec4 a, vec4 b, float sum)
{
    precise float y = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
    return y;
}

/* Each piece is loaded while the one before it is used. */
void rate_heads(int row_number, int first_head)
{
    int own = THREAD / CREW * EACH;
    float dots[RATED_CELLS * EACH];
    raw_piece coming[RATED_CELLS];
    [[unroll]] for (int n = 0; n < RATED_CELLS * EACH; n++)
        dots[n] = 0.0;
    [[unroll]] for (int c = 0; c < RATED_CELLS; c++)
        coming[c] = load_key(c, 0);
    [[dont_unroll]] for (int piece = 0; piece < KEY_PIECES; piece++) {
        mat2x4 keys[RATED_CELLS];
        [[unroll]] for (int c = 0; c < RATED_CELLS; c++) {
            keys[c] = decode_piece(KEY_TYPE, coming[c]);
            coming[c] = load_key(c, min(piece + 1, KEY_PIECES - 1));
        }
        [[unroll]] for (int n = 0; n < EACH; n++) {
            vec4 low = query_lines[(own + n) * QUADS + 2 * piece], high = query_lines[(own + n) * QUADS + 2 * piece + 1];
            [[unroll]] for (int c = 0; c < RATED_CELLS; c++)
                dots[c * EACH + n] = add_products(keys[c][1], high, add_products(keys[c][0], low, dots[c * EACH + n]));
        }
    }
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int head = min(first_head + own + n, args.heads - 1);
        float share = args.has_shares != 0 ? shares[row_number * args.shares_pitch + args.shares_offset + head] : 1.0;
        [[unroll]] for (int c = 0; c < RATED_CELLS; c++) {
            precise float sum = sums[c] + share * max(dots[c * EACH + n], 0.0);
            sums[c] = sum;
        }
    }
}

/* NaN and -0 count as 0. */
uint key_of(float rating)
{
    uint bits = floatBitsToUint(rating), size = bits & 0x7fffffffu;
    return size == 0u || size > 0x7f800000u ? 0x80000000u : bits == size ? bits | 0x80000000u : ~bits;
}

void main()
{
    int row_number = args.first_row + GROUP.y, first = GROUP.x * RATED_CELLS * CREW;
    row own = rows[row_number];
    int visible = UNIFORM((own.index + 1) / STRIDE);
    if (visible <= max(first, args.count))
        return;
    [[unroll]] for (int c = 0; c < RATED_CELLS; c++) {
        int token = min(first + c * CREW + MEMBER + 1, visible) * STRIDE - 1;
        int page = pages[own.sequence * args.blocks.table_length + token / PAGE_CELLS];
        places[c] = place_in_page(args.blocks, page, CELLS, token);
        sums[c] = 0.0;
    }
    for (int head = 0; head < args.heads; head += HEADS) {
        int at = (row_number * args.heads + head) * QUADS, given = (args.heads - head) * QUADS;
        barrier();
        for (int i = THREAD; i < HEADS * QUADS; i += THREADS)
            query_lines[i] = i < given ? unpack_halves(queries[at + i]) : vec4(0.0);
        barrier();
        rate_heads(row_number, head);
    }
    [[unroll]] for (int c = 0; c < RATED_CELLS; c++)
        crew_sums[(THREAD / CREW * RATED_CELLS + c) * CREW + MEMBER] = sums[c];
    barrier();
    for (int i = THREAD; i < min(RATED_CELLS * CREW, visible - first); i += THREADS) {
        precise float sum = 0.0;
        [[unroll]] for (int crew = 0; crew < CREWS; crew++)
            sum += crew_sums[crew * RATED_CELLS * CREW + i];
        ratings[GROUP.y * args.pitch + first + i] = key_of(sum);
    }
}
