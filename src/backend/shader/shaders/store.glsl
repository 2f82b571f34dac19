/* Before attention: LINE_LANES threads norm and turn a head of q, k or v, as a *line* in the shared floats of `room`,
 * and store it. Storing a cell twice disturbs nobody who reads it meanwhile. */

#include "cell_writing.glsl"

READS(SLOT_K, float, k);
READS(SLOT_V, float, v);
READS(SLOT_Q_GAIN, float, q_gain);
READS(SLOT_K_GAIN, float, k_gain);
READS(SLOT_V_GAIN, float, v_gain);
READS(SLOT_FREQUENCIES, float, frequencies);

#ifndef SHIFT_OF
#define SHIFT_OF(pair) 0
#endif

const int OF_Q = 0, OF_K = 1, OF_V = 2;
const int LANE_VALUES = (LONGEST + LINE_LANES - 1) / LINE_LANES;

/* A thread's share of a line, as it was loaded. */
float line_values[LANE_VALUES], line_gains[LANE_VALUES], first_frequency;
head_args line_args;

#define LOAD_LINE(from, start, size)                                                                                   \
    line_args = args.from;                                                                                             \
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++) {                                                                 \
        int i = size == LANE_VALUES * LINE_LANES ? n * LINE_LANES + LINE_LANE : min(n * LINE_LANES + LINE_LANE, size - 1); \
        line_values[n] = from[start + i];                                                                              \
        line_gains[n] = has_gain ? from##_gain[min(i, line_args.norm_width - 1)] : 1.0;                                \
    }

void load_line(int kind, int row_number, int head)
{
    bool has_gain = (args.options & WITH_GAINS << kind) != 0;
    first_frequency = LINE_LANE < args.rope_pairs ? frequencies[LINE_LANE] : 0.0;
    if (kind == OF_Q) {
        LOAD_LINE(q, query_at(row_number, head), KEY_SIZE)
    } else if (kind == OF_K) {
        LOAD_LINE(k, row_number * args.k.pitch + args.k.offset + head * KEY_SIZE, KEY_SIZE)
    } else {
        LOAD_LINE(v, row_number * args.v.pitch + args.v.offset + head * VALUE_SIZE, VALUE_SIZE)
    }
}

/* By the whole workgroup, after load_line. Ends with a barrier. */
void make_line(int line, int kind, int position)
{
    head_args from = line_args;
    precise float squares = 0.0;
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++)
        squares += n * LINE_LANES + LINE_LANE < from.norm_width ? line_values[n] * line_values[n] : 0.0;
    precise float factor = inversesqrt(team_sum(squares, LINE_LANES) / float(max(from.norm_width, 1)) + from.epsilon);
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++) {
        int i = n * LINE_LANES + LINE_LANE;
        precise float y = i < from.norm_width ? line_values[n] * factor * line_gains[n] : line_values[n];
        if (i < LONGEST)
            room[line + i] = y;
    }
    barrier();
    [[dont_unroll]] for (int pair = LINE_LANE; kind != OF_V && pair < args.rope_pairs; pair += LINE_LANES)
        turn(line, pair, position + SHIFT_OF(pair), pair < LINE_LANES ? first_frequency : frequencies[pair]);
    barrier();
}

void store_line(int line, int kind, int page, int head, int index)
{
    if (LATENT == 0 && kind == OF_V)
        store_cell(line, value_run(page, head), index & PAGE_CELLS - 1);
    else
        store_cell(line, key_run(page, head), index & PAGE_CELLS - 1);
}
