#version 450
// builds: plain dot
/* Makes the pieces of a row, for products that do not stage their input: all planes, or else normed halves. */
#include "product.glsl"

#include "pieces.glsl"

WRITES(SLOT_OUT, uvec4, quads);
WRITES(SLOT_OUT, vec2, pairs);

void write_planes(int first, int piece, mat4 x)
{
    uvec4 codes;
    int scales = first + PLANE_SCALES * PIECES;
    pairs[2 * scales + piece] = quantize_piece(x, codes);
    quads[first + PLANE_CODES * PIECES + piece] = codes;
    outputs[4 * scales + 2 * PIECES + piece] = piece_sum(x);
    [[unroll]] for (int i = 0; i < 4; i++)
        quads[first + (PLANE_FLOATS + i) * PIECES + piece] = floatBitsToUint(x[i]);
}

uvec2 to_halves(vec4 x)
{
    x = clamp(x, -65504, 65504);
    return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
}

void main()
{
    int row = GROUP.y * 256 + GROUP.x, group = GROUP.z, first = prepared_row_at(row, group);
    if (row >= args.rows)
        return;
    vec4 squares = vec4(0);
    for (int piece = THREAD; piece < PIECES; piece += THREADS) {
        mat4 x = load_piece(row, group, piece, squares);
        if (!WITH(HALVES))
            write_planes(first, piece, x);
    }
    if (WITH(NORM)) {
        keep_squares(squares);
        barrier();
        gather_squares();
        barrier();
    }
    float factor = norm_factor();
    if (WITH(HALVES)) {
        for (int piece = THREAD; piece < PIECES; piece += THREADS) {
            mat4 x = load_piece(row, group, piece, squares) * factor;
            quads[first + 2 * piece] = uvec4(to_halves(x[0]), to_halves(x[1]));
            quads[first + 2 * piece + 1] = uvec4(to_halves(x[2]), to_halves(x[3]));
        }
    } else if (THREAD == 0) {
        outputs[4 * (first + PLANE_COUNT * PIECES)] = factor;
    }
}
