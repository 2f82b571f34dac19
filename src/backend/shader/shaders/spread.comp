#version 450
// builds: plain subgroups
/* The spread step. Grid: (run of values, row, new stream). With a norm, the run is the whole stream. */
#include "streams.glsl"

CONSTANT(3, HAS_STREAMS);
CONSTANT(4, HAS_UPDATE);
CONSTANT(5, NORM); /* 0 for none, 2 with a gain */
READS(0, float, stream_0);
READS(1, float, stream_1);
READS(2, float, stream_2);
READS(3, float, stream_3);
READS(SLOT_UPDATE, float, update);
READS(SLOT_STREAM_GAIN, float, gain);

#define OWN GROUP.z

shared vec4 own_column; /* of the matrix */

float stream_value(int i, int column)
{
    ivec4 at = ROW * args.pitches + args.offsets + column;
    if (STREAMS == 1 || i == 0)
        return stream_0[at.x];
    if (STREAMS == 2 || i == 1)
        return stream_1[at.y];
    if (STREAMS == 3 || i == 2)
        return stream_2[at.z];
    return stream_3[at.w];
}

/* Lines and columns past the streams are zeros. */
vec4 sinkhorn()
{
    vec4 lines[STREAMS], used = vec4(lessThan(ivec4(0, 1, 2, 3), ivec4(STREAMS)));
    [[unroll]] for (int i = 0; i < STREAMS; i++) {
        vec4 x = vec4(scaled_logit(2, i * STREAMS), scaled_logit(2, i * STREAMS + min(1, STREAMS - 1)),
                      scaled_logit(2, i * STREAMS + min(2, STREAMS - 1)), scaled_logit(2, i * STREAMS + STREAMS - 1));
        x = exp(x - max(max(x.x, x.y), max(x.z, x.w))) * used;
        lines[i] = x / dot(x, vec4(1.0)) + args.mix_epsilon * used;
    }
    [[dont_unroll]] for (int done = 0; done < args.rounds; done++) {
        vec4 sums = 1.0 - used + args.mix_epsilon;
        [[unroll]] for (int i = 0; i < STREAMS; i++) {
            lines[i] *= done > 0 ? 1.0 / (dot(lines[i], vec4(1.0)) + args.mix_epsilon) : 1.0;
            sums += lines[i];
        }
        [[unroll]] for (int i = 0; i < STREAMS; i++)
            lines[i] /= sums;
    }
    vec4 column = vec4(0.0);
    [[unroll]] for (int i = 0; i < STREAMS; i++)
        column[i] = OWN == 0 ? lines[i].x : OWN == 1 ? lines[i].y : OWN == 2 ? lines[i].z : lines[i].w;
    return column;
}

void main()
{
    vec4 olds[EACH];
    float y[EACH];
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int column = min(column_of(n), args.width - 1);
        olds[n] = vec4(0.0);
        [[unroll]] for (int i = 0; i < (MIX == MIX_WHOLE ? STREAMS : HAS_STREAMS); i++)
            olds[n][i] = stream_value(MIX == MIX_WHOLE ? i : OWN, column);
        y[n] = HAS_UPDATE != 0 ? update[ROW * args.update_pitch + args.update_offset + column] : 0.0;
    }
    float share = 1.0, squares = 0.0;
    if (MIX != MIX_NONE)
        share = 2.0 * sigmoid(MIX == MIX_WHOLE ? scaled_logit(1, OWN) : plain_logit(OWN));
    if (MIX == MIX_WHOLE) {
        if (THREAD == 0)
            own_column = sinkhorn();
        barrier();
    }
    int first = ROW * args.out_pitch + OWN * args.width;
    [[unroll]] for (int n = 0; n < EACH; n++) {
        y[n] = fma(share, y[n], MIX == MIX_WHOLE ? dot(own_column, olds[n]) : olds[n].x);
        if (column_of(n) < args.width) {
            result[first + column_of(n)] = y[n];
            squares += y[n] * y[n];
        }
    }
    if (NORM != 0) {
        float factor = inversesqrt(team_sum(squares, THREADS) / float(args.width) + args.norm_epsilon);
        [[unroll]] for (int n = 0; n < EACH; n++)
            if (column_of(n) < args.width)
                result[first + STREAMS * args.width + column_of(n)] =
                    y[n] * factor * (NORM == 2 ? gain[OWN * args.width + column_of(n)] : 1.0);
    }
}
