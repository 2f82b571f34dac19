/* What the two shaders of the delta rule share. In the norm and the gate, 32 threads take a head of a row. */

CONSTANT(0, TAPS);
CONSTANT(1, VALUE_SIZE);
#include "ring.glsl"

READS(3, float, source);
READS(4, float, gates);
READS(5, float, gain);
WRITES(6, float, result);

float silu(float x)
{
    precise float y = x * sigmoid(x);
    return y;
}

int result_at(int row_number, int head)
{
    return row_number * args.out_pitch + args.out_offset + head * VALUE_SIZE;
}

/* Of a thread's four; past the end it is the last one again. */
int finished_value(int i)
{
    return min(i * 32 + THREAD % 32, VALUE_SIZE - 1);
}

vec4 load_gates(int row_number, int head)
{
    vec4 four;
    [[unroll]] for (int i = 0; i < 4; i++)
        four[i] = gates[row_number * args.gate_pitch + args.gate_offset + head * VALUE_SIZE + finished_value(i)];
    return four;
}

vec4 load_gains()
{
    vec4 four = vec4(1.0);
    if (args.has_gain != 0) {
        [[unroll]] for (int i = 0; i < 4; i++)
            four[i] = gain[finished_value(i)];
    }
    return four;
}

/* By the whole workgroup. */
void finish_head(bool wanted, int at, vec4 raw, vec4 gains, vec4 gate)
{
    float squares = 0.0;
    [[unroll]] for (int i = 0; i < 4; i++)
        squares += i * 32 + THREAD % 32 < VALUE_SIZE ? raw[i] * raw[i] : 0.0;
    squares = team_sum(squares, 32);
    float factor = args.epsilon != 0.0 ? inversesqrt(squares / float(VALUE_SIZE) + args.epsilon) : 1.0;
    [[unroll]] for (int i = 0; i < 4; i++)
        if (wanted && i * 32 + THREAD % 32 < VALUE_SIZE)
            result[at + finished_value(i)] = raw[i] * factor * gains[i] * silu(gate[i]);
}
