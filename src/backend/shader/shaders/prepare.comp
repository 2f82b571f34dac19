#version 450
// builds: plain dot
/* Makes the pieces of a row, for products that do not stage their input: all planes, or normed for tiles.
 * Without a norm, a workgroup makes one piece for each thread. */
#include "product.glsl"

#include "pieces.glsl"

WRITES(SLOT_OUT, uvec4, quads);
WRITES(SLOT_OUT, vec2, pairs);

void write_planes(int first, int piece, mat4 x)
{
    uvec4 codes;
    int scales = first + PLANE_SCALES * PIECES;
    if (WITH(INT8)) {
        pairs[2 * scales + piece] = quantize_piece(x, codes);
        quads[first + PLANE_CODES * PIECES + piece] = codes;
    }
    if (!WITH(FLOATS))
        return;
    outputs[4 * scales + 2 * PIECES + piece] = piece_sum(x);
    [[unroll]] for (int i = 0; i < 4; i++)
        quads[first + (PLANE_FLOATS + i) * PIECES + piece] = floatBitsToUint(x[i]);
}

void write_for_tiles(int at, mat4 x)
{
    if (WITH(INT8)) {
        uvec4 codes;
        quads[at + 1] = floatBitsToUint(vec4(quantize_piece(x, codes), 0, 0));
        quads[at] = codes;
    } else {
        [[unroll]] for (int i = 0; i < 2; i++)
            quads[at + i] = eight_halves(clamp(x[2 * i], -65504, 65504), clamp(x[2 * i + 1], -65504, 65504));
    }
}

void main()
{
    int row = GROUP.y * 256 + GROUP.x, group = GROUP.z % args.groups, first = prepared_row_at(row, group);
    if (row >= args.rows)
        return;
    vec4 squares = vec4(ZERO);
    mat4 x;
    for (int piece = THREAD + GROUP.z / args.groups * THREADS; piece < PIECES; piece += WITH(NORM) ? THREADS : PIECES) {
        x = apply_gain(load_piece(row, group, piece), load_gain(piece), squares);
        if (!WITH(TILES))
            write_planes(first, piece, x);
        else if (!WITH(NORM))
            write_for_tiles(first + 2 * piece, x);
    }
    if (!WITH(NORM))
        return;
    if (THREAD < SHARES)
        keep_squares(0, THREAD, squares);
    barrier();
    gather_squares();
    barrier();
    float factor = norm_factor(0);
    if (WITH(TILES)) {
        for (int piece = THREAD; piece < PIECES; piece += THREADS) {
            if (PIECES > THREADS)
                x = apply_gain(load_piece(row, group, piece), load_gain(piece), squares);
            write_for_tiles(first + 2 * piece, x * factor);
        }
    } else if (THREAD == 0) {
        outputs[4 * (first + PLANE_COUNT * PIECES)] = factor;
    }
}
