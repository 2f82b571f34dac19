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

mat4 load_piece(int row, int group, int piece)
{
    int first = args.in_offset + row * args.in_pitch + group * args.group_inputs + 16 * piece;
    mat4 x;
    [[unroll]] for (int i = 0; i < 4; i++) {
        int at = first + 4 * i;
        x[i] = WITH(ODD_OFFSET) ? vec4(inputs[at], inputs[at + 1], inputs[at + 2], inputs[at + 3])
                                : input_fours[(first >> 2) + i];
    }
    return x;
}

mat4 load_gain(int piece)
{
    mat4 gain;
    [[unroll]] for (int i = 0; i < 4; i++)
        gain[i] = WITH(GAIN) ? gains[4 * piece + i] : vec4(1);
    return gain;
}

/* Adds the squares of the values before the gain to `squares`. */
mat4 apply_gain(mat4 values, mat4 gain, inout vec4 squares)
{
    precise mat4 x = values;
    precise vec4 sum = squares;
    [[unroll]] for (int i = 0; i < 4; i++) {
        sum = fma(x[i], x[i], sum);
        if (WITH(GAIN))
            x[i] *= gain[i];
    }
    squares = sum;
    return x;
}

float piece_sum(mat4 x)
{
    precise vec4 sums = (x[0] + x[1]) + (x[2] + x[3]);
    return sum_of(sums);
}

/* Beside 1.5 * 2^23 a float's last place is 1. Conversions to and from integers are slower. */
const float WHOLE = 12582912;
const int WHOLE_BITS = 0x4b400000;

/* Gives the scale, which has room to be multiplied by WHOLE exactly, and the sum of the rounded values. */
vec2 quantize_piece(mat4 x, out uvec4 codes)
{
    vec4 tops = max(max(abs(x[0]), abs(x[1])), max(abs(x[2]), abs(x[3])));
    float top = max(max(max(tops.x, tops.y), max(tops.z, tops.w)), 1e-30);
    precise float inverse = 127 / top;
    int sum = 0;
    [[unroll]] for (int i = 0; i < 4; i++) {
        precise vec4 rounded = fma(x[i], vec4(inverse), vec4(WHOLE));
        uvec4 bytes = (floatBitsToUint(rounded) & 255) << uvec4(0, 8, 16, 24);
        codes[i] = bytes.x | bytes.y | bytes.z | bytes.w;
        sum = dot4(codes[i], 0x01010101, sum);
    }
    precise float scale = uintBitsToFloat(floatBitsToUint(top * (1.0 / 127)) & ~3u), total = scale * float(sum);
    return vec2(scale, total);
}

uvec4 eight_halves(vec4 a, vec4 b)
{
    return uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
}

/* The norms of NORMED_ROWS rows in three calls, with a barrier of the caller's between each and the next. A share is
 * every SHARES-th piece of a row. */
const int SHARES = PIECES < PRODUCT_THREADS ? (PIECES + 63) / 64 * 64 : PRODUCT_THREADS;
const int NORMED_ROWS = WITH(STAGING) ? ROWS : 1;
shared float share_squares[WITH(NORM) ? NORMED_ROWS * SHARES : 1];
shared float row_squares[16 * NORMED_ROWS];

void keep_squares(int row, int share, vec4 squares)
{
    if (WITH(NORM))
        share_squares[row * SHARES + share] = sum_of(squares);
}

void gather_squares()
{
    if (WITH(NORM) && THREAD < 16 * NORMED_ROWS) {
        precise float sum = 0;
        LOOP(first, SHARES, 64)
            [[unroll]] for (int i = 0; i < 64; i += 16)
                sum += share_squares[uint(THREAD) / 16 * SHARES + uint(THREAD) % 16 + first + i];
        row_squares[THREAD] = sum;
    }
}

float norm_factor(int row)
{
    if (!WITH(NORM))
        return 1;
    precise float sum = 0;
    LOOP(first, 16, 8)
        [[unroll]] for (int i = 0; i < 8; i++)
            sum += row_squares[16 * row + first + i];
    precise float mean = fma(sum, 1.0 / float(INPUTS), args.epsilon);
    return inversesqrt(mean);
}

/* In units of 16 bytes. */
int prepared_row_at(int row, int group)
{
    return (row * args.groups + group) * (WITH(TILES) ? 2 * PIECES : PLANE_COUNT * PIECES + 1);
}
