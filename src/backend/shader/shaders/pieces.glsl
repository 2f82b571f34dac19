/* Turns rows of floats into the pieces of 16 values that products multiply. A norm's gain is applied here, and its
 * factor to the finished sums. A piece has the same bits whichever shader makes it. */

READS(SLOT_INPUT, float, inputs);
READS(SLOT_INPUT, vec4, input_fours);
READS(SLOT_GAIN, vec4, gains);

float sum_of(vec4 v)
{
    precise float sum = (v.x + v.y) + (v.z + v.w);
    return sum;
}

/* Adds the squares of the values before the gain to `squares`. */
mat4 load_piece(int row, int group, int piece, inout vec4 squares)
{
    int first = args.in_offset + row * args.in_pitch + group * args.group_inputs + 16 * piece;
    precise mat4 x;
    precise vec4 sum = squares;
    [[unroll]] for (int i = 0; i < 4; i++) {
        int at = first + 4 * i;
        x[i] = WITH(ODD_OFFSET) ? vec4(inputs[at], inputs[at + 1], inputs[at + 2], inputs[at + 3])
                                : input_fours[(first >> 2) + i];
        sum = fma(x[i], x[i], sum);
        if (WITH(GAIN))
            x[i] *= gains[4 * piece + i];
    }
    squares = sum;
    return x;
}

float piece_sum(mat4 x)
{
    precise vec4 sums = (x[0] + x[1]) + (x[2] + x[3]);
    return sum_of(sums);
}

/* Gives the scale, and the sum of the rounded values. */
vec2 quantize_piece(mat4 x, out uvec4 codes)
{
    vec4 tops = max(max(abs(x[0]), abs(x[1])), max(abs(x[2]), abs(x[3])));
    float top = max(max(max(tops.x, tops.y), max(tops.z, tops.w)), 1e-30);
    precise float inverse = 127 / top;
    int sum = 0;
    [[unroll]] for (int i = 0; i < 4; i++) {
        /* Beside 1.5 * 2^23 a float's last place is 1. Conversions to integers are slower. */
        precise vec4 rounded = fma(x[i], vec4(inverse), vec4(12582912));
        uvec4 bytes = (floatBitsToUint(rounded) & 255) << uvec4(0, 8, 16, 24);
        codes[i] = bytes.x | bytes.y | bytes.z | bytes.w;
        sum = dot4(codes[i], 0x01010101, sum);
    }
    precise float scale = top * (1.0 / 127), total = scale * float(sum);
    return vec2(scale, total);
}

uvec4 eight_halves(vec4 a, vec4 b)
{
    return uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
}

/* The norm of one row in three calls, with a barrier of the caller's between each and the next. */
shared float square_sums[WITH(NORM) ? PRODUCT_THREADS + 16 : 1];

void keep_squares(vec4 squares)
{
    if (WITH(NORM))
        square_sums[THREAD] = sum_of(squares);
}

float sum_sixteen_squares(int first, int apart)
{
    precise vec4 sums = vec4(0);
    [[unroll]] for (int i = 0; i < 16; i++)
        sums[i % 4] += square_sums[first + i * apart];
    return sum_of(sums);
}

void gather_squares()
{
    if (WITH(NORM) && THREAD < 16)
        square_sums[PRODUCT_THREADS + THREAD] = sum_sixteen_squares(THREAD, 16);
}

float norm_factor()
{
    if (!WITH(NORM))
        return 1;
    precise float mean = fma(sum_sixteen_squares(PRODUCT_THREADS, 1), 1.0 / float(INPUTS), args.epsilon);
    return inversesqrt(mean);
}

/* In units of 16 bytes. */
int prepared_row_at(int row, int group)
{
    return (row * args.groups + group) * (WITH(TILES) ? 2 * PIECES : PLANE_COUNT * PIECES + 1);
}
