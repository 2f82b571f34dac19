#version 450
// builds: plain subgroups
/* Grid: (row, 2). The first workgroup of a row norms its input. The second makes its line, and gives it to the ring and
 * to the next row. */
#include "common.glsl"
#include "recurrent_args.h"

ARGS(join_args);
const int TAPS = 2;
#include "ring.glsl"

READS(3, float, source);
READS(4, float, state);
READS(5, float, gain);
READS(6, float, first_gain);
READS(7, float, second_gain);
WRITES(8, float, result);

float norm_factor(float squares, float epsilon)
{
    float sum = team_sum(squares, THREADS);
    return epsilon != 0.0 ? inversesqrt(sum / float(args.width) + epsilon) : 1.0;
}

int result_at(int row_number)
{
    return row_number * args.out_pitch + args.out_offset;
}

void norm_input()
{
    int at = GROUP.x * args.in_pitch + args.in_offset;
    float squares = 0.0;
    for (int i = THREAD; i < args.width; i += THREADS)
        squares += source[at + i] * source[at + i];
    float factor = norm_factor(squares, args.epsilon);
    for (int i = THREAD; i < args.width; i += THREADS)
        result[result_at(GROUP.x) + i] = source[at + i] * factor * ((args.gains & 1) != 0 ? gain[i] : 1.0);
}

float gained_state(int i)
{
    return state[GROUP.x * args.state_pitch + args.state_offset + i] * ((args.gains & 2) != 0 ? first_gain[i] : 1.0);
}

/* The line before the span is fetched by the row that takes its place in the ring, if there is one. */
void fetch_line(span whole, int n)
{
    int fetcher = max(whole.count / RING_LINES * RING_LINES - 1, 0);
    row start = rows[whole.first];
    int line = ring_line(start.sequence, max(start.index - 1, 0), args.width);
    for (int i = THREAD; n == fetcher && i < args.width; i += THREADS)
        result[result_at(whole.first) + args.width + i] = start.index > 0 ? ring[line + i] : 0.0;
}

void keep_line(span whole, int n)
{
    float squares = 0.0, gained_squares = 0.0;
    for (int i = THREAD; i < args.width; i += THREADS) {
        float x = state[GROUP.x * args.state_pitch + args.state_offset + i], gained = gained_state(i);
        squares += x * x;
        gained_squares += gained * gained;
    }
    float factor = norm_factor(squares, args.first_epsilon);
    factor *= norm_factor(gained_squares * factor * factor, args.second_epsilon);
    int line = ring_line(rows[GROUP.x].sequence, rows[GROUP.x].index, args.width);
    for (int i = THREAD; i < args.width; i += THREADS) {
        float x = gained_state(i) * factor * ((args.gains & 4) != 0 ? second_gain[i] : 1.0);
        if (n + 1 < whole.count)
            result[result_at(GROUP.x + 1) + args.width + i] = x;
        if (n + RING_LINES >= whole.count)
            ring[line + i] = x;
    }
}

void main()
{
    if (GROUP.y == 0) {
        norm_input();
        return;
    }
    span whole = span_of_row(GROUP.x, args.span_count);
    fetch_line(whole, GROUP.x - whole.first);
    if (args.has_state != 0)
        keep_line(whole, GROUP.x - whole.first);
}
