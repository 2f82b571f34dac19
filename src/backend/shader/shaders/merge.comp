#version 450
// builds: plain
/* Joins the parts of a query's result. LANES threads share four values and take the splits by turns.
 * Grid: (head, row, run of values). */
#include "common.glsl"

#include "heads.glsl"

CONSTANT(2, LANES);
#include "attend_result.glsl"

READS(SLOT_PARTS, vec4, parts);

const int QUADS = THREADS / LANES;

shared vec4 lane_sums[THREADS];
shared vec2 lane_tails[THREADS];

vec4 sums = vec4(0.0);
float top = NO_SCORE, total = 0.0;

/* A split with no cells has a total of 0 and nothing else. */
void add_part(vec4 other, vec2 tail)
{
    if (tail.y == 0.0)
        return;
    float best = max(top, tail.x), fade = share_of(top, best), share = share_of(tail.x, best);
    sums = sums * fade + other * share;
    total = total * fade + tail.y * share;
    top = best;
}

void main()
{
    int head = GROUP.x, row_number = GROUP.y, lane = THREAD / QUADS;
    int wanted = (GROUP.z * QUADS + THREAD % QUADS) * 4, first = min(wanted, VALUE_SIZE - 4);
    vec4 gate;
    [[unroll]] for (int i = 0; i < 4; i++)
        gate[i] = lane == 0 ? gate_of(row_number, head, first + i) : 1.0;
    for (int split = lane; split < args.stored_parts; split += LANES) {
        int at = part_at(row_number, head, split);
        add_part(parts[(at + first) / 4], parts[(at + VALUE_SIZE) / 4].xy);
    }
    if (LANES > 1) {
        lane_sums[THREAD] = sums;
        lane_tails[THREAD] = vec2(top, total);
        barrier();
    }
    if (lane > 0 || wanted >= VALUE_SIZE)
        return;
    for (int other = 1; other < min(LANES, args.stored_parts); other++)
        add_part(lane_sums[other * QUADS + THREAD], lane_tails[other * QUADS + THREAD]);
    float factor = softmax_factor(head, top, total);
    [[unroll]] for (int i = 0; i < 4; i++)
        write_result(row_number, head, first + i, sums[i], factor, gate[i]);
}
