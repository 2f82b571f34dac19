/* Flash attention for prompts on matrix units, a page at a time. Keys and values of any type pass through shared
 * memory as f16, in stages of 64 cells by 64 numbers, each loaded while the one before it is used. A subgroup takes
 * all queries, and its own cells of a stage of keys or its own numbers of a stage of values.
 * The plain build is empty: attend.glsl does this work without matrix units. */
#include "common.glsl"
#ifndef HAS_MATRIX
void main()
{
}
#else
#include "heads.glsl"

#include "pages.glsl"
#include "attend_result.glsl"
#include "attend_job.glsl"

CONSTANT(5, QUERIES);
CONSTANT(6, M);
CONSTANT(7, N);
CONSTANT(8, K);

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const int KEY_STAGES = (KEY_PIECES + 7) / 8, VALUE_STAGES = (VALUE_PIECES + 7) / 8, LOADS = 8 * PAGE_CELLS / THREADS;
const int COLUMNS = 64 * SUBGROUP / THREADS, DOWN = QUERIES / M, ACROSS = COLUMNS / N, TILES = DOWN * ACROSS;

/* Outside the products LANES threads share a query, each with RUNS of eight cells or values. */
const int LANES = THREADS / QUERIES > 8 ? 8 : THREADS / QUERIES, RUNS = 8 / LANES;

/* Lines of 16 bytes more than their numbers are free of bank conflicts. attention.c counts these bytes. */
const int QUERY_PITCH = KEY_STAGES * 8 + 1, HALF_PITCH = 9, FLOAT_PITCH = 17;
shared uvec4 query_lines[QUERIES * QUERY_PITCH];
shared uvec4 room[PAGE_CELLS * HALF_PITCH]; /* a stage, or 64 floats for each query */
shared uvec4 shares[QUERIES * HALF_PITCH];

#define FIRST_COLUMN (THREAD / SUBGROUP * COLUMNS)
#define QUERY (THREAD / LANES)
#define LANE (THREAD % LANES)

SUMS sums[VALUE_STAGES * TILES];
raw_piece coming[LOADS];
float top = NO_SCORE, total = 0.0;

/* The cell and piece in a stage of a thread's load, in the order of the run. */
ivec2 place_of_load(bool of_keys, int load)
{
    int item = load * THREADS + THREAD;
    return of_keys ? ivec2(item & 63, item >> 6) : ivec2(item >> 3, item & 7);
}

void load_stage(run r, int tile, int stage)
{
    [[unroll]] for (int load = 0; load < LOADS; load++) {
        ivec2 place = place_of_load(r.of_keys, load);
        coming[load] = load_piece(r, tile, place.x, min(stage * 8 + place.y, r.pieces - 1));
    }
}

uvec2 pack_halves(vec4 x)
{
    return uvec2(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw)));
}

void put_stage(run r)
{
    barrier();
    [[unroll]] for (int load = 0; load < LOADS; load++) {
        ivec2 place = place_of_load(r.of_keys, load);
        mat2x4 x = decode_piece(r.type, coming[load]);
        if (r.type == F32 || r.type == BF16)
            x = mat2x4(clamp(x[0], -65504.0, 65504.0), clamp(x[1], -65504.0, 65504.0));
        room[place.x * HALF_PITCH + place.y] =
            r.type == F16 ? coming[load].first : uvec4(pack_halves(x[0]), pack_halves(x[1]));
    }
    barrier();
}

int float_tile_at(int tile)
{
    return tile % DOWN * M * FLOAT_PITCH + (FIRST_COLUMN + tile / DOWN * N) / 4;
}

void score(run keys, run values, int tile)
{
    SUMS scores[TILES];
    [[unroll]] for (int t = 0; t < TILES; t++)
        scores[t] = SUMS(0.0);
    [[dont_unroll]] for (int stage = 0; stage < KEY_STAGES; stage++) {
        put_stage(keys);
        if (stage + 1 < KEY_STAGES)
            load_stage(keys, tile, stage + 1);
        [[unroll]] for (int piece = 0; piece < 8; piece += K / 8) {
            [[unroll]] for (int across = 0; across < ACROSS; across++) {
                RIGHT key;
                coopMatLoad(key, room, (FIRST_COLUMN + across * N) * HALF_PITCH + piece, HALF_PITCH, BY_COLUMNS);
                [[unroll]] for (int down = 0; down < DOWN; down++) {
                    LEFT query;
                    coopMatLoad(query, query_lines, down * M * QUERY_PITCH + stage * 8 + piece, QUERY_PITCH, BY_ROWS);
                    scores[across * DOWN + down] = coopMatMulAdd(query, key, scores[across * DOWN + down]);
                }
            }
        }
    }
    load_stage(values, tile, 0);
    barrier();
    [[unroll]] for (int t = 0; t < TILES; t++)
        coopMatStore(scores[t], room, float_tile_at(t), FLOAT_PITCH, BY_ROWS);
    barrier();
}

/* Of a thread's 2 * RUNS fours of floats. */
int first_of_four(int four)
{
    return (four / 2 * LANES + LANE) * 8 + four % 2 * 4;
}

vec4 own_four(int four)
{
    return uintBitsToFloat(room[min(QUERY, QUERIES - 1) * FLOAT_PITCH + first_of_four(four) / 4]);
}

/* Writes the shares, and each query's fade over its first 16 scores. The total is of the shares as they are rounded. */
void soften(int tile, ivec2 sight)
{
    vec4 scores[2 * RUNS];
    float best = top;
    [[unroll]] for (int four = 0; four < 2 * RUNS; four++) {
        scores[four] = QUERY < QUERIES ? own_four(four) * args.scale : vec4(0.0);
        [[unroll]] for (int i = 0; i < 4; i++) {
            if (!sees(sight, tile * PAGE_CELLS + first_of_four(four) + i))
                scores[four][i] = 2.0 * NO_SCORE;
            best = max(best, scores[four][i]);
        }
    }
    best = team_max(best, LANES);
    float fade = share_of(top, best);
    top = best;
    total *= fade;
    if (QUERY < QUERIES) {
        [[unroll]] for (int r = 0; r < RUNS; r++) {
            uvec4 eight = uvec4(pack_halves(exp2(scores[2 * r] - best)), pack_halves(exp2(scores[2 * r + 1] - best)));
            shares[QUERY * HALF_PITCH + r * LANES + LANE] = eight;
            total += dot(unpack_halves(eight.xy) + unpack_halves(eight.zw), vec4(1.0));
        }
        if (LANE < 2)
            room[QUERY * FLOAT_PITCH + 2 * LANE] = room[QUERY * FLOAT_PITCH + 2 * LANE + 1] =
                uvec4(floatBitsToUint(fade));
    }
    barrier();
}

void add_values(run values, int tile)
{
    [[unroll]] for (int down = 0; down < DOWN; down++) {
        SUMS fades;
        coopMatLoad(fades, room, down * M * FLOAT_PITCH, FLOAT_PITCH, BY_ROWS);
        [[unroll]] for (int t = down; t < VALUE_STAGES * TILES; t += DOWN)
            sums[t] = sums[t] * fades;
    }
    [[unroll]] for (int stage = 0; stage < VALUE_STAGES; stage++) {
        put_stage(values);
        if (stage + 1 < VALUE_STAGES)
            load_stage(values, tile, stage + 1);
        [[unroll]] for (int cell = 0; cell < PAGE_CELLS; cell += K) {
            [[unroll]] for (int across = 0; across < ACROSS; across++) {
                RIGHT value;
                coopMatLoad(value, room, cell * HALF_PITCH + (FIRST_COLUMN + across * N) / 8, HALF_PITCH, BY_ROWS);
                [[unroll]] for (int down = 0; down < DOWN; down++) {
                    int t = stage * TILES + across * DOWN + down;
                    LEFT share;
                    coopMatLoad(share, shares, down * M * HALF_PITCH + cell / 8, HALF_PITCH, BY_ROWS);
                    sums[t] = coopMatMulAdd(share, value, sums[t]);
                }
            }
        }
    }
}

void write_stage(int stage)
{
    int row_number = row_of_query(QUERY), head = head_of_query(QUERY), part = part_at(row_number, head, GROUP.z);
    bool merges = args.stored_parts > 1;
    if (merges && stage == 0 && LANE < 2)
        parts[part + VALUE_SIZE + LANE] = LANE == 0 ? top : total;
    float factor = softmax_factor(head, top, total);
    for (int four = 0; four < 2 * RUNS && stage * 64 + first_of_four(four) < VALUE_SIZE; four++) {
        int first = stage * 64 + first_of_four(four);
        vec4 y = own_four(four), gate;
        [[unroll]] for (int i = 0; i < 4; i++)
            gate[i] = merges ? 1.0 : gate_of(row_number, head, first + i);
        [[unroll]] for (int i = 0; i < 4; i++) {
            if (merges)
                parts[part + first + i] = y[i];
            else
                write_result(row_number, head, first + i, y[i], factor, gate[i]);
        }
    }
}

void finish()
{
    total = team_sum(total, LANES);
    [[dont_unroll]] for (int stage = 0; stage < VALUE_STAGES; stage++) {
        barrier();
        [[unroll]] for (int t = 0; t < TILES; t++)
            coopMatStore(sums[t], room, float_tile_at(t), FLOAT_PITCH, BY_ROWS);
        [[unroll]] for (int t = TILES; t < VALUE_STAGES * TILES; t++) /* registers cannot be indexed */
            sums[t - TILES] = sums[t];
        barrier();
        if (QUERY < job.queries)
            write_stage(stage);
    }
}

void main()
{
    find_queries(QUERIES);
    if (!find_tiles())
        return;
    int page = page_of_tile(job.first_tile);
    ivec2 sight = sight_of_query(QUERY);
    for (int i = THREAD; i < QUERIES * QUERY_PITCH; i += THREADS)
        query_lines[i] = query_piece(i / QUERY_PITCH, i % QUERY_PITCH);
    [[unroll]] for (int t = 0; t < VALUE_STAGES * TILES; t++)
        sums[t] = SUMS(0.0);
    for (int tile = job.first_tile; tile < job.end_tile; tile++) {
        run keys = key_run(page, GROUP.y), values = value_run(page, GROUP.y);
        page = page_of_tile(tile + 1);
        load_stage(keys, tile, 0);
        score(keys, values, tile);
        soften(tile, sight);
        add_values(values, tile);
    }
    finish();
}
#endif
