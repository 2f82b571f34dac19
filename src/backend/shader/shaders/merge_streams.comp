#version 450
// builds: plain
/* The merge step, after any product for its gates. Grid: (run of values, row). */
#include "streams.glsl"

READS(0, float, source);

void main()
{
    float shares[STREAMS];
    [[unroll]] for (int j = 0; j < STREAMS; j++)
        shares[j] = MIX == MIX_SHARES ? sigmoid(scaled_logit(0, j)) + args.mix_epsilon : 1.0 / float(STREAMS);
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int column = min(column_of(n), args.width - 1);
        precise float sum = 0.0;
        [[unroll]] for (int j = 0; j < STREAMS; j++) {
            int at = j * args.width + column;
            float gate = MIX == MIX_GATES ? sigmoid(plain_logit(at)) : 1.0;
            sum += shares[j] * gate * source[ROW * args.pitches.x + args.offsets.x + at];
        }
        if (column_of(n) < args.width)
            result[ROW * args.out_pitch + column] = sum;
    }
}
