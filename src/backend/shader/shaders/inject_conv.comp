#version 450
// builds: plain
/* Adds the convolution of the inject step to its result. Grid: (run of channels, row). */
#define WITHOUT_TEAMS
#include "common.glsl"
#include "recurrent_args.h"
#include "stream_args.h"

ARGS(inject_args);
CONSTANT(0, TAPS); /* of the ring */
CONSTANT(1, DILATION);
#include "ring.glsl"

READS(3, float, lines);
READS(4, float, taps);
WRITES(5, float, result);

const int LAST = (TAPS - 1) / DILATION;

void main()
{
    int channel = GROUP.x * THREADS + THREAD, row_number = GROUP.y;
    if (channel >= args.channels)
        return;
    row own = rows[row_number];
    span mine = span_of_row(row_number, args.span_count);
    if ((args.duties & READS_RING) != 0) {
        precise float sum = 0.0;
        [[unroll]] for (int tap = 0; tap <= LAST; tap++) {
            int age = (LAST - tap) * DILATION;
            float x = 0.0;
            if (age <= row_number - mine.first)
                x = lines[(row_number - age) * args.channels + channel];
            else if (age <= own.index)
                x = ring[ring_line(own.sequence, own.index - age, args.channels) + channel];
            sum += taps[channel * (LAST + 1) + tap] * x;
        }
        result[row_number * args.out_pitch + channel] += sum * sigmoid(sum);
    }
    if ((args.duties & FILLS_RING) != 0 && row_number + RING_LINES >= mine.first + mine.count)
        ring[ring_line(own.sequence, own.index, args.channels) + channel] = lines[row_number * args.channels + channel];
}
