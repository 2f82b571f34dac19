/* What merge_streams.comp and spread.comp share. A thread has EACH values, THREADS apart. */
#define ONLY_FLOAT_TEAMS
#include "common.glsl"
#include "stream_args.h"

ARGS(stream_args);
CONSTANT(0, STREAMS);
CONSTANT(1, EACH);
CONSTANT(2, MIX);
READS(SLOT_LOGITS, float, logits);
READS(SLOT_MIX_SCALES, float, mix_scales);
READS(SLOT_MIX_BIASES, float, mix_biases);
WRITES(SLOT_STREAM_RESULT, float, result);

#define ROW GROUP.y

int column_of(int n)
{
    return (GROUP.x * EACH + n) * THREADS + THREAD;
}

float plain_logit(int i)
{
    return logits[ROW * args.logits_pitch + args.logits_offset + i];
}

float scaled_logit(int run, int i)
{
    return fma(mix_scales[run], plain_logit(run * STREAMS + i), mix_biases[run * STREAMS + i]);
}
