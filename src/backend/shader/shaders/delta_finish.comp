#version 450
// builds: plain subgroups
/* After a scan: norms and gates its results in place, and fills the ring, which delta_prepare was still reading.
 * Grid: (row, run of heads). */
#include "delta.glsl"

CONSTANT(3, EACH); /* channels of a thread */

const int LANE_VALUES = (VALUE_SIZE + DELTA_LANES - 1) / DELTA_LANES;

void main()
{
    int row_number = GROUP.x, head = (GROUP.y * THREADS + THREAD) / DELTA_LANES;
    row own = rows[row_number];
    int at = result_at(row_number, head);
    float raw[LANE_VALUES], gate[LANE_VALUES], squares = 0.0;
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++) {
        int i = n * DELTA_LANES + LANE;
        raw[n] = head < args.heads && i < VALUE_SIZE ? result[at + i] : 0.0;
        gate[n] = gate_of(row_number, min(head, args.heads - 1), min(i, VALUE_SIZE - 1));
        squares += raw[n] * raw[n];
    }
    float factor = norm_factor(squares);
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++)
        if (head < args.heads && n * DELTA_LANES + LANE < VALUE_SIZE)
            result[at + n * DELTA_LANES + LANE] = raw[n] * factor * gate[n];

    if (row_number + RING_LINES < args.rows && rows[row_number + RING_LINES].sequence == own.sequence)
        return;
    int first = GROUP.y * THREADS * EACH + THREAD, line = ring_line(own.sequence, own.index, args.channels);
    [[unroll]] for (int n = 0; n < EACH; n++)
        if (first + n * THREADS < args.channels)
            ring[line + first + n * THREADS] = input_of(row_number, first + n * THREADS);
}
