#version 450
// builds: plain subgroups
/* After a scan: norms and gates its results in place, and fills the ring, which the scan's workgroups were all still
 * reading. Grid: (row, run of heads). */
#include "common.glsl"
#include "recurrent_args.h"

ARGS(delta_args);
#include "delta_result.glsl"

void main()
{
    int row_number = GROUP.x, head = (GROUP.y * THREADS + THREAD) / 32, runs = divide_up(args.heads * 32, THREADS);
    bool wanted = head < args.heads;
    int at = result_at(row_number, head);
    vec4 raw;
    [[unroll]] for (int i = 0; i < 4; i++)
        raw[i] = wanted ? result[at + finished_value(i)] : 0.0;
    finish_head(wanted, at, raw, load_gains(), load_gates(row_number, min(head, args.heads - 1)));

    span whole = span_of_row(row_number, args.span_count);
    if (row_number + RING_LINES < whole.first + whole.count)
        return;
    int line = ring_line(rows[row_number].sequence, rows[row_number].index, args.channels);
    for (int channel = GROUP.y * THREADS + THREAD; channel < args.channels; channel += runs * THREADS)
        ring[line + channel] = source[row_number * args.in_pitch + args.in_offset + channel];
}
