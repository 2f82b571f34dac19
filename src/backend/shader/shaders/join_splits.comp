#version 450
// builds: plain
/* Adds up what the splits of a tile have left, and finishes it. The grid is tiles by runs of rows. */
#include "product.glsl"

#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

CONSTANT(CONSTANT_LANES, LINES); /* of a tile */
READS(SLOT_PREPARED, float, split_sums);

const int OUTPUTS = WITH(PAIRS) ? LINES / 2 : LINES;

void main()
{
    job j = dense_job(OUTPUTS);
    int row = GROUP.y * (THREADS / OUTPUTS) + THREAD / OUTPUTS, slot = THREAD % OUTPUTS;
    if (row >= args.rows || j.first + slot >= lines_of(j))
        return;
    float added = residual_of(j, row, j.first + slot);
    vec2 sums = vec2(0);
    for (int first = 0; first < args.count; first += 8) {
        [[unroll]] for (int i = 0; i < 8; i++) {
            int at = split_at(min(first + i, args.count - 1), row, LINES) + slot;
            vec2 both = vec2(split_sums[at], WITH(PAIRS) ? split_sums[at + OUTPUTS] : 0);
            sums += mix(vec2(0), both, bvec2(first + i < args.count));
        }
    }
    finish(j, row, j.first + slot, sums.x, sums.y, added);
}
