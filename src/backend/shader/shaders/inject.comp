#version 450
// builds: plain subgroups
/* The inject step up to its convolution, whose input goes to `lines`. Grid: (stream, row). */
#define ONLY_FLOAT_TEAMS
#include "common.glsl"
#include "stream_args.h"

ARGS(inject_args);
READS(0, float, source);
READS(1, float, keys);
READS(2, float, update);
READS(3, float, in_gain);
READS(4, float, key_gain);
READS(5, float, update_gain);
WRITES(6, float, lines);
WRITES(7, float, result);

float norm_factor(float squares, float epsilon)
{
    return epsilon != 0.0 ? inversesqrt(squares / float(args.width) + epsilon) : 1.0;
}

void main()
{
    int first = GROUP.x * args.width, in_at = GROUP.y * args.in_pitch + args.in_offset + first;
    int keys_at = GROUP.y * args.keys_pitch + args.keys_offset + first;
    int update_at = GROUP.y * args.update_pitch + args.update_offset;
    vec4 sums = vec4(0.0);
    for (int i = THREAD; i < args.width; i += THREADS) {
        float x = source[in_at + i], k = keys[keys_at + i], u = update[update_at + i];
        float gains = ((args.gains & 1) != 0 ? in_gain[first + i] : 1.0) *
                      ((args.gains & 2) != 0 ? key_gain[first + i] : 1.0);
        sums += vec4(x * x, k * k, u * u, x * k * gains);
    }
    sums = vec4(team_sum(sums.x, THREADS), team_sum(sums.y, THREADS), team_sum(sums.z, THREADS),
                team_sum(sums.w, THREADS));
    float fit = sums.w * norm_factor(sums.x, args.in_epsilon) * norm_factor(sums.y, args.key_epsilon) *
                inversesqrt(float(args.width));
    float share = sigmoid(sign(fit) * sqrt(max(abs(fit), 1e-6)));
    float factor = norm_factor(sums.z * share * share, args.update_epsilon);
    for (int i = THREAD; i < args.width; i += THREADS) {
        float u = share * update[update_at + i];
        result[GROUP.y * args.out_pitch + first + i] = source[in_at + i] + u;
        lines[GROUP.y * args.channels + first + i] = u * factor * ((args.gains & 4) != 0 ? update_gain[first + i] : 1.0);
    }
}
