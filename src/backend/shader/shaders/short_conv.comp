#version 450
// builds: plain
/* A thread convolves CONV_ROWS rows of one channel. Grid: (run of channels, run of rows, span).
 * The first run alone reads the ring, so it also fills it. */
#include "common.glsl"
#include "recurrent_args.h"

ARGS(conv_args);
CONSTANT(0, TAPS);
#include "ring.glsl"

READS(3, float, source);
READS(4, float, taps);
WRITES(5, float, result);

float product(int row_number, int channel)
{
    int at = row_number * args.in_pitch + args.in_offset + channel;
    precise float x = source[at] * source[at + 2 * args.channels];
    return x;
}

void main()
{
    span mine = spans[GROUP.z];
    row start = rows[mine.first];
    int channel = GROUP.x * THREADS + THREAD, first = GROUP.y * CONV_ROWS;
    if (channel >= args.channels || first >= mine.count)
        return;
    float inputs[TAPS - 1 + CONV_ROWS], weights[TAPS], gates[CONV_ROWS];
    [[unroll]] for (int i = 0; i < TAPS - 1; i++) {
        int n = first + i - (TAPS - 1);
        inputs[i] = n >= 0               ? product(mine.first + n, channel)
                    : start.index + n < 0 ? 0.0
                                          : ring[ring_line(start.sequence, start.index + n, args.channels) + channel];
    }
    [[unroll]] for (int i = 0; i < TAPS; i++)
        weights[i] = taps[channel * TAPS + i];
    [[unroll]] for (int n = 0; n < CONV_ROWS; n++) {
        int row_number = mine.first + min(first + n, mine.count - 1);
        inputs[TAPS - 1 + n] = product(row_number, channel);
        gates[n] = source[row_number * args.in_pitch + args.in_offset + args.channels + channel];
    }
    [[unroll]] for (int n = 0; n < CONV_ROWS; n++) {
        precise float sum = 0.0;
        [[unroll]] for (int i = 0; i < TAPS; i++)
            sum = fma(weights[i], inputs[n + i], sum);
        sum *= gates[n];
        if (first + n < mine.count)
            result[(mine.first + first + n) * args.out_pitch + args.out_offset + channel] = sum;
    }
    for (int n = max(0, mine.count - RING_LINES); first == 0 && n < mine.count; n++)
        ring[ring_line(start.sequence, start.index + n, args.channels) + channel] = product(mine.first + n, channel);
}
