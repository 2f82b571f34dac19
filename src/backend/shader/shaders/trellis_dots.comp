#version 450
// builds: plain dot
/* The sums of EXL3 matrices for few rows, without the norm's factor. A workgroup takes one band, one split of
 * args.first chunks, and up to ROWS items, whose inputs it scales and rotates itself. The grid is as in dense_dots.glsl
 * or in expert_matvec.comp, by splits. A thread has one lane of every SLABS_AT_ONCE-th slab, whatever ROWS is. */
#define CHOOSES_EXPERTS
#define OUTPUT_GROUP (USED > 0 ? GROUP.x : GROUP.y)
#include "trellis.glsl"

#include "choose.glsl"
#include "trellis_codes.glsl"

shared int own_choices[ROWS];
int own_count = 1;
#include "choices.glsl"

/* A pass stages a run for each team: so many of each item. */
const int SLABS_AT_ONCE = THREADS / SLAB_LANES, PASS_SLABS = 8 * TEAMS / ROWS;
#define LANE (uint(THREAD) % SLAB_LANES)

shared vec4 staged[THREADS];
shared float slab_offsets[THREADS / 4]; /* what raw codes add too little */

vec2 sums[ROWS];

int item_of(int r)
{
    return USED == 0 ? GROUP.x * ROWS + r : ROWS == 1 ? GROUP.y : own_choices[r];
}

/* Teams that have nothing to stage repeat the last item or run. */
four_inputs load_pass(job j, int first_slab, int end_slab)
{
    int r = min(TEAM / (TEAMS / ROWS), own_count - 1);
    int run = min(first_slab / 8 + TEAM % (TEAMS / ROWS), end_slab / 8 - 1);
    return load_inputs(item_of(r), j.part, j.matrix, run * BLOCK + 4 * IN_TEAM);
}

void stage(four_inputs x)
{
    float sixteenth;
    staged[THREAD] = rotate(scaled(x), sixteenth);
    if (CODEBOOK == CODEBOOK_MUL1 && THREAD % 4 == 0)
        slab_offsets[THREAD / 4] = -16 * RAW_ZERO * sixteenth;
    barrier();
}

/* Raw codes are far from zero, so each slab's sums are set right before they join the others. */
void multiply_slab(int slab_in_pass)
{
    vec2 codes[16];
    [[unroll]] for (int i = 0; i < 16; i++)
        codes[i] = vec2(raw_code(0, i), raw_code(1, i));
    [[unroll]] for (int r = 0; r < ROWS; r++) {
        if (USED > 0 && r > 0 && r >= own_count)
            continue;
        int at = r * PASS_SLABS + slab_in_pass;
        precise vec2 sum = vec2(CODEBOOK == CODEBOOK_MUL1 ? slab_offsets[at] : ZERO);
        [[unroll]] for (int quarter = 0; quarter < 4; quarter++) {
            vec4 x = staged[4 * at + quarter];
            [[unroll]] for (int i = 0; i < 4; i++)
                sum = fma(codes[4 * quarter + i], vec2(x[i]), sum);
        }
        sum += sums[r];
        sums[r] = sum;
    }
}

void multiply(job j)
{
    int start = 2 * GROUP.z * args.first, end = min(start + 2 * args.first, SLABS), own = THREAD / SLAB_LANES;
    bool is_absent = USED > 0 && j.gate.bank == args.ABSENT_BANK && expert_table[j.matrix].y == 0;
    four_inputs next = load_pass(j, start, end);
    fetch_lane(j, start + own, LANE);
    [[dont_unroll]] for (int first = start; first < end; first += PASS_SLABS) {
        stage(next);
        next = load_pass(j, first + PASS_SLABS, end);
        int last = is_absent ? first : min(first + PASS_SLABS, end);
        [[dont_unroll]] for (int slab = first; slab < last; slab += SLABS_AT_ONCE) {
            take_lane(LANE);
            fetch_lane(j, min(slab + SLABS_AT_ONCE, end - SLABS_AT_ONCE) + own, LANE);
            multiply_slab(slab - first + own);
        }
    }
}

/* Adds up the threads that have the same lane, for two items at a time. The rotation's room is free by now. */
void leave_sums(job j)
{
    [[unroll]] for (int first = 0; first < ROWS; first += 2) {
        if (first > 0)
            barrier();
        unrotated[THREAD] = vec4(sums[first], sums[min(first + 1, ROWS - 1)]);
        barrier();
        uint second = uint(THREAD) / BLOCK, line = output_at(uint(THREAD) % BLOCK);
        precise vec4 all = vec4(0);
        [[unroll]] for (int i = 0; i < SLABS_AT_ONCE; i++)
            all += unrotated[i * SLAB_LANES + line / 16 * 8 + line % 8];
        vec2 both = second == 0 ? all.xy : all.zw;
        precise float sum = (line % 16 < 8 ? both.x : both.y) * (RAW_STEP * ROTATION_FACTOR);
        int r = first + int(second);
        if (r < own_count)
            outputs[sums_at(band_of(j), item_of(r), GROUP.z, args.count) + THREAD % BLOCK] = sum;
    }
}

void main()
{
    int expert = 0;
    if (USED == 0) {
        own_count = ROWS == 1 ? 1 : min(args.rows - GROUP.x * ROWS, ROWS);
    } else if (WITH(CHOOSING)) {
        load_logits(0);
        choose_experts();
        expert = chosen[GROUP.y];
        if (GROUP == ivec3(0))
            write_routes(args.ROUTES_AT);
    } else {
        expert = expert_of(GROUP.y);
        if (ROWS > 1) {
            if (!UNIFORM(gather_choices(expert)))
                return;
        }
    }
    job j = trellis_job(expert, BLOCK);
    [[unroll]] for (int r = 0; r < ROWS; r++)
        sums[r] = vec2(ZERO);
    multiply(j);
    leave_sums(j);
}
