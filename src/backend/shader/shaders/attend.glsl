/* Flash attention without matrix units, a page at a time. Keys and values go straight from memory to the registers of
 * the one thread that multiplies them with EACH queries; only queries and scores pass through shared memory.
 *
 * The threads are CREWS equal runs, each with EACH queries of its own: one crew by row, and several for prompts.
 * A query's bits do not depend on EACH. */
#include "common.glsl"

#include "heads.glsl"

#include "pages.glsl"
#include "attend_result.glsl"
#include "attend_job.glsl"

CONSTANT(5, EACH);
CONSTANT(6, CREWS);

const int QUERIES = EACH * CREWS, CREW = THREADS / CREWS;

/* For scores, a thread has two cells and one of SLICES runs of a key's pieces, which it loads BATCH at a time. */
const int SLICES = CREW / 32, SLICE = (KEY_PIECES + SLICES - 1) / SLICES;
const int BATCH = SLICE % 4 == 0 ? 4 : SLICE % 3 == 0 ? 3 : SLICE % 2 == 0 ? 2 : 1;

/* For the softmax, LANES threads share a query. */
const int LANES = CREW / 8 > 16 ? 16 : CREW / 8;

/* For values, a thread has one piece of every SHIFTS-th four cells. */
const int SHIFTS = CREW / VALUE_PIECES > 16 ? 16 : CREW / VALUE_PIECES;
const int OUTPUTS = (VALUE_SIZE + CREW - 1) / CREW;

/* With few queries there are registers to have all of a tile's loads under way at once. */
const bool EAGER = EACH <= 2 && SHIFTS >= 8;

const int PITCH = PAGE_CELLS + 4, SCORES = SLICES * QUERIES * PITCH;

/* attention.c counts these bytes. */
shared uvec4 query_lines[QUERIES * SLICES * SLICE];
shared float room[SCORES > 16 * THREADS ? SCORES : 16 * THREADS]; /* [slice][query][cell], and at last the sums */
shared float fades[QUERIES], tops[QUERIES], totals[QUERIES];

#define FIRST_QUERY (CREWS == 1 ? 0 : THREAD / CREW * EACH)
#define MEMBER (THREAD & CREW - 1)

mat2x4 sums[EACH];
float top = NO_SCORE, total = 0.0;
float next_gates[OUTPUTS];

float add_products(vec4 a, vec4 b, float sum)
{
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

void score(run keys, int tile)
{
    int cell = THREAD & 31, slice = MEMBER >> 5;
    vec2 scores[EACH];
    [[unroll]] for (int n = 0; n < EACH; n++)
        scores[n] = vec2(0.0);
    [[dont_unroll]] for (int done = 0; done < SLICE; done += BATCH) {
        int first = slice * SLICE + done;
        raw_piece near[BATCH], far[BATCH];
        [[unroll]] for (int b = 0; b < BATCH; b++) {
            int piece = SLICES * SLICE == KEY_PIECES ? first + b : min(first + b, KEY_PIECES - 1);
            near[b] = load_piece(keys, tile, cell, piece);
            far[b] = load_piece(keys, tile, cell + 32, piece);
        }
        [[unroll]] for (int b = 0; b < BATCH; b++) {
            mat2x4 x = decode_piece(keys.type, near[b]), y = decode_piece(keys.type, far[b]);
            [[unroll]] for (int n = 0; n < EACH; n++) {
                uvec4 halves = query_lines[(FIRST_QUERY + n) * SLICES * SLICE + first + b];
                vec4 low = unpack_halves(halves.xy), high = unpack_halves(halves.zw);
                scores[n].x = add_products(x[1], high, add_products(x[0], low, scores[n].x));
                scores[n].y = add_products(y[1], high, add_products(y[0], low, scores[n].y));
            }
        }
    }
    barrier();
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int at = (slice * QUERIES + FIRST_QUERY + n) * PITCH + cell;
        room[at] = scores[n].x;
        room[at + 32] = scores[n].y;
    }
    barrier();
}

/* Leaves each cell's weight in the first slice. */
void soften(int tile, ivec2 sight)
{
    int query = THREAD / LANES, at = query * PITCH + THREAD % LANES;
    float scores[PAGE_CELLS / LANES], best = top;
    [[unroll]] for (int i = 0; i < PAGE_CELLS / LANES; i++) {
        float sum = 0.0;
        if (query < QUERIES) {
            [[unroll]] for (int slice = 0; slice < SLICES; slice++)
                sum += room[slice * QUERIES * PITCH + at + i * LANES];
        }
        scores[i] = sees(sight, tile * PAGE_CELLS + i * LANES + THREAD % LANES) ? sum * args.scale : 2.0 * NO_SCORE;
        best = max(best, scores[i]);
    }
    best = team_max(best, LANES);
    if (query < QUERIES) {
        float fade = share_of(top, best);
        top = best;
        total *= fade;
        [[unroll]] for (int i = 0; i < PAGE_CELLS / LANES; i++) {
            float share = exp2(scores[i] - best);
            room[at + i * LANES] = share;
            total += share;
        }
        if (THREAD % LANES == 0)
            fades[query] = fade;
    }
    barrier();
}

void load_four(run values, int tile, int first, out raw_piece raw[4])
{
    [[unroll]] for (int c = 0; c < 4; c++)
        raw[c] = load_piece(values, tile, first + c, MEMBER % VALUE_PIECES);
}

/* `raw` holds the first four cells, and with EAGER `later` the next. Else each four are loaded while those before them
 * are used. */
void add_values(run values, int tile, int first, raw_piece raw[4], raw_piece later[4])
{
    [[unroll]] for (int n = 0; n < EACH; n++)
        sums[n] *= fades[FIRST_QUERY + n];
    int end = MEMBER < SHIFTS * VALUE_PIECES ? min(PAGE_CELLS, job.high + 1 - tile * PAGE_CELLS) : 0;
    [[dont_unroll]] for (; first < end; first += 4 * SHIFTS) {
        mat2x4 four[4];
        [[unroll]] for (int c = 0; c < 4; c++)
            four[c] = decode_piece(values.type, raw[c]);
        if (EAGER)
            raw = later;
        else if (SHIFTS < 16 && first + 4 * SHIFTS < end)
            load_four(values, tile, first + 4 * SHIFTS, raw);
        [[unroll]] for (int n = 0; n < EACH; n++) {
            [[unroll]] for (int c = 0; c < 4; c++) {
                vec4 share = vec4(room[(FIRST_QUERY + n) * PITCH + first + c]);
                sums[n][0] = fma(four[c][0], share, sums[n][0]);
                sums[n][1] = fma(four[c][1], share, sums[n][1]);
            }
        }
    }
}

void load_gates(int query)
{
    [[unroll]] for (int o = 0; o < OUTPUTS; o++)
        if (args.stored_parts == 1 && query < job.queries)
            next_gates[o] = gate_of(row_of_query(query), head_of_query(query), min(o * CREW + MEMBER, VALUE_SIZE - 1));
}

/* Sums over the shifts and writes the result of one query of each crew. */
void write_query(int query, int start)
{
    int row_number = row_of_query(query), head = head_of_query(query), part = part_at(row_number, head, GROUP.z);
    bool merges = args.stored_parts > 1;
    if (merges && MEMBER < 2)
        parts[part + VALUE_SIZE + MEMBER] = MEMBER == 0 ? tops[query] : totals[query];
    float factor = softmax_factor(head, tops[query], totals[query]), gate[OUTPUTS];
    [[unroll]] for (int o = 0; o < OUTPUTS; o++)
        gate[o] = next_gates[o];
    if (EACH > 1)
        load_gates(query + 1);
    [[unroll]] for (int o = 0; o < OUTPUTS; o++) {
        int i = o * CREW + MEMBER;
        if (i < VALUE_SIZE) {
            float sum = 0.0;
            for (int shift = 0; shift < SHIFTS; shift++)
                sum += room[start + shift * VALUE_SIZE + i];
            if (merges)
                parts[part + i] = sum;
            else
                write_result(row_number, head, i, sum, factor, gate[o]);
        }
    }
}

/* The sums pass through the two halves of the room by turns. */
void finish()
{
    total = team_sum(total, LANES);
    if (THREAD % LANES == 0 && THREAD / LANES < QUERIES) {
        tops[THREAD / LANES] = top;
        totals[THREAD / LANES] = total;
    }
    barrier();
    [[dont_unroll]] for (int n = 0; n < EACH; n++) {
        int start = (n % 2 * THREADS + THREAD - MEMBER) * 8;
        [[unroll]] for (int i = 0; i < 8; i++)
            room[start + MEMBER * 8 + i] = sums[0][i / 4][i % 4];
        [[unroll]] for (int next = 1; next < EACH; next++) /* registers cannot be indexed */
#ifdef FOR_HLSL /* vkd3d garbles values that move along by one in each turn */
            sums[0] = next == n + 1 ? sums[next] : sums[0];
#else
            sums[next - 1] = sums[next];
#endif
        barrier();
        if (FIRST_QUERY + n < job.queries)
            write_query(FIRST_QUERY + n, start);
    }
}

#ifdef STORES_CELLS
#include "store.glsl"

/* The first LINE_LANES threads take the query, the next the key, and the others the value. */
#define KIND min(THREAD / LINE_LANES, LATENT != 0 ? OF_K : OF_V)

void begin_queries()
{
    load_line(KIND, job.first_row, KIND == OF_Q ? head_of_query(0) : GROUP.y);
}

void finish_queries()
{
    int line = THREAD / LINE_LANES * LONGEST, page = pages[job.table + job.first_index / PAGE_CELLS];
    make_line(line, KIND, rows[job.first_row].position);
    [[dont_unroll]] for (int pair = THREAD; KIND == OF_Q && pair < 4 * SLICES * SLICE; pair += LINE_LANES)
        query_lines[pair >> 2][pair & 3] = pair < KEY_SIZE / 2 ? short_pair(line, F16, pair) : 0u;
    if (KIND != OF_Q && KIND == THREAD / LINE_LANES && job.end_tile * PAGE_CELLS > job.first_index)
        store_line(line, KIND, page, GROUP.y, job.first_index);
    memoryBarrierBuffer();
}
#else
void begin_queries()
{
}

void finish_queries()
{
    for (int i = THREAD; i < QUERIES * SLICES * SLICE; i += THREADS)
        query_lines[i] = query_piece(i / (SLICES * SLICE), i % (SLICES * SLICE));
}
#endif

void main()
{
    find_queries(QUERIES);
    begin_queries();
    if (!UNIFORM(find_tiles()))
        return;
    int page = page_of_tile(job.first_tile);
    ivec2 sight = sight_of_query(THREAD / LANES);
    load_gates(FIRST_QUERY);
    finish_queries();
    [[unroll]] for (int n = 0; n < EACH; n++)
        sums[n] = mat2x4(0.0);
    barrier();
    for (int tile = UNIFORM(job.first_tile); tile < UNIFORM(job.end_tile); tile++) {
        run keys = key_run(page, GROUP.y), values = value_run(page, GROUP.y);
        page = page_of_tile(tile + 1);
        int first = min(MEMBER / VALUE_PIECES, SHIFTS - 1) * 4;
        raw_piece raw[4], later[4];
        if (EAGER)
            load_four(values, tile, first, raw);
        if (EAGER && SHIFTS < 16)
            load_four(values, tile, min(first + 4 * SHIFTS, PAGE_CELLS - 4), later);
        score(keys, tile);
        if (!EAGER)
            load_four(values, tile, first, raw);
        soften(tile, sight);
        add_values(values, tile, first, raw, later);
    }
    finish();
}
