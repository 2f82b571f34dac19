/* What the shaders of the gated delta rule share. Queries and keys are not scaled to their length: each row of a head
 * has *factors* for that. */
#define ONLY_FLOAT_TEAMS
#include "common.glsl"
#include "recurrent_args.h"

ARGS(delta_args);
CONSTANT(0, TAPS);
CONSTANT(1, VALUE_SIZE);
CONSTANT(2, KEY_SIZE);
CONSTANT(5, BY_LINE); /* each channel of a key has its own decay, and the head's is 1 */
CONSTANT(6, HAS_FLOOR);
CONSTANT(7, SIGMOID_GATE);
#include "ring.glsl"

READS(3, float, source);
READS(4, float, gates);
READS(5, float, gain);
WRITES(6, float, result);
READS(7, float, alphas);
READS(8, float, betas);
READS(9, float, taps);
READS(10, float, decays);
READS(11, float, alpha_biases);

const int QUADS = (KEY_SIZE + 31) / 32, KEYS = QUADS * 32; /* keys past the head's size are zeros */

/* The factors. The overlap is the product of the query and the key. */
const int KEY_SCALE = 0, QUERY_SCALE = 1, OVERLAP = 2, DECAY = 3, STRENGTH = 4;

/* Outside the recurrence, so many threads share a row of a head. */
#define LANE (THREAD & DELTA_LANES - 1)

float silu(float x)
{
    precise float y = x * sigmoid(x);
    return y;
}

float decay_of(int row_number, int head, int column)
{
    float alpha = alphas[row_number * args.alpha_pitch + args.alpha_offset + column];
    float rate = decays[head], bias = args.has_bias != 0 ? alpha_biases[column] : 0.0;
    precise float decay =
        exp(HAS_FLOOR != 0 ? args.decay_floor * sigmoid(-rate * (alpha + bias)) : rate * softplus(alpha + bias));
    return decay;
}

/* The decay and the strength. */
vec2 rates_of(int row_number, int head)
{
    float beta = betas[row_number * args.beta_pitch + args.beta_offset + head];
    precise vec2 rates = vec2(BY_LINE != 0 ? 1.0 : decay_of(row_number, head, head), sigmoid(beta));
    return rates;
}

/* Where a head's decays by line are in a prepared row. */
int prepared_decays_at(int head)
{
    return args.channels + args.heads * DELTA_FACTORS + head * KEY_SIZE;
}

/* One of the first three factors, from its sum of products. */
float factor_of(int which, float sum)
{
    precise float scale = inversesqrt((sum + 1e-6) * (which == QUERY_SCALE ? float(KEY_SIZE) : 1.0));
    return which == OVERLAP ? sum : scale;
}

float input_of(int row_number, int channel)
{
    return source[row_number * args.in_pitch + args.in_offset + channel];
}

/* Of a row that has `earlier` rows of its span before it. */
float convolve(int row_number, row own, int earlier, int channel)
{
    precise float sum = 0.0;
    [[unroll]] for (int age = TAPS - 1; age >= 0; age--) {
        float x = age <= earlier ? input_of(row_number - age, channel)
                                 : ring[ring_line(own.sequence, own.index + RING_LINES - age, args.channels) + channel];
        sum = fma(taps[channel * TAPS + TAPS - 1 - age], age == 0 || age <= own.index ? x : 0.0, sum);
    }
    return silu(sum);
}

int key_head_of(int head)
{
    return int(uint(head) % uint(args.key_heads));
}

int result_at(int row_number, int head)
{
    return row_number * args.out_pitch + args.out_offset + head * VALUE_SIZE;
}

/* With the norm's gain. */
float gate_of(int row_number, int head, int value)
{
    float gate = gates[row_number * args.gate_pitch + args.gate_offset + head * VALUE_SIZE + value];
    precise float y = (args.has_gain != 0 ? gain[value] : 1.0) * (SIGMOID_GATE != 0 ? sigmoid(gate) : silu(gate));
    return y;
}

float norm_factor(float squares)
{
    precise float factor = inversesqrt(team_sum(squares, DELTA_LANES) / float(VALUE_SIZE) + args.epsilon);
    return args.epsilon != 0.0 ? factor : 1.0;
}
