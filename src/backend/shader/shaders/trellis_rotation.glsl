/* The Hadamard rotation of 128 values, which a *team* of 32 threads holds four to a thread, and what goes into it. */

const int TEAMS = THREADS / 32;
#define TEAM (THREAD / 32)
#define IN_TEAM (THREAD % 32)

READS(SLOT_IN_SCALES, uvec2, in_scales_0);
READS(8, uvec2, in_scales_1);
READS(9, uvec2, in_scales_2);
READS(10, uvec2, in_scales_3);

shared vec4 unrotated[THREADS], half_rotated[THREADS];

float sign_of_bits(int bits)
{
    return uintBitsToFloat(0x3f800000 | uint(bitCount(bits)) << 31);
}

/* For all threads together. The factor 1 / sqrt(128) is left to the caller. `sixteenth` is the mean of the 16 results
 * that these four are among. */
const float ROTATION_FACTOR = 0.08838834764831845;
vec4 rotate(vec4 values, out float sixteenth)
{
    unrotated[THREAD] = values;
    barrier();
    precise vec4 x = vec4(ZERO), y = vec4(ZERO);
    [[unroll]] for (int i = 0; i < 32; i += 4)
        x = fma(unrotated[THREAD & ~28 | i], vec4(sign_of_bits(THREAD & i)), x);
    half_rotated[THREAD] = x;
    barrier();
    sixteenth = half_rotated[THREAD & ~3].x;
    [[unroll]] for (int i = 0; i < 4; i++)
        y = fma(half_rotated[THREAD & ~3 | i], vec4(sign_of_bits(THREAD & i)), y);
    y = fma(y, vec4(1, -1, 1, -1), y.yxwz);
    y = fma(y, vec4(1, 1, -1, -1), y.zwxy);
    return y;
}

vec4 rotate(vec4 values)
{
    float unused;
    return rotate(values, unused);
}

/* ---- Inputs ---- */

int row_of(int item)
{
    return WITH(PAIR_INPUTS) ? item : item / CHOICES;
}

/* Past the end of the row it gives anything. */
vec4 load_four(int row, int column)
{
    ivec4 at = args.in_offset + row * args.in_pitch + min(column + ivec4(0, 1, 2, 3), INPUTS - 1);
    return WITH(ODD_OFFSET) ? vec4(inputs[at.x], inputs[at.y], inputs[at.z], inputs[at.w]) : input_fours[at.x >> 2];
}

vec4 zeros_past_end(vec4 values, int column)
{
    return mix(vec4(0), values, lessThan(column + ivec4(0, 1, 2, 3), ivec4(INPUTS)));
}

/* Four inputs on their way to a rotation. Nothing waits for them before `scaled`. */
struct four_inputs {
    uvec2 scales;
    vec4 values, gain;
    int column;
};

four_inputs load_inputs(int item, int part, int matrix, int column)
{
    int at = (matrix * RUNS * BLOCK + column) / 4;
    uvec2 scales = FORM_1 == 0 || part == 0   ? in_scales_0[at]
                   : FORM_2 == 0 || part == 1 ? in_scales_1[at]
                   : FORM_3 == 0 || part == 2 ? in_scales_2[at]
                                              : in_scales_3[at];
    return four_inputs(scales, load_four(row_of(item), column),
                       WITH(GAIN) ? gains[min(column, INPUTS - 1) / 4] : vec4(1), column);
}

vec4 scaled(four_inputs x)
{
    precise vec4 y = x.values * x.gain * vec4(unpackHalf2x16(x.scales.x), unpackHalf2x16(x.scales.y));
    return INPUTS % BLOCK == 0 ? y : zeros_past_end(y, x.column);
}

/* For all threads together, of which there are PRODUCT_THREADS. */
float norm_of_row(int row)
{
    if (WITH(NORM)) {
        precise vec4 squares = vec4(ZERO);
        const int AT_ONCE = INPUTS > 8 * SHARES ? 4 : INPUTS > 4 * SHARES ? 2 : 1;
        for (int first = 0; first < INPUTS; first += 4 * AT_ONCE * SHARES) {
            [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
                int column = first + 4 * (i * SHARES + THREAD);
                vec4 x = zeros_past_end(load_four(row, column), column);
                squares = fma(x, x, squares);
            }
        }
        if (THREAD < SHARES)
            keep_squares(0, THREAD, squares);
        barrier();
        gather_squares();
        barrier();
    }
    return norm_factor(0);
}
