/* Products with many rows, which are bound by arithmetic. A workgroup takes THREADS / 2 lines and ROWS rows, 64 inputs
 * at a time: each thread unpacks one chunk into shared memory. Sums are floats.
 * A piece there is 16 halves; WITH_INT8 it is 16 codes, then its scale and its offset or sum as floats.
 * The grid is outputs, by runs of rows or blocks of sort.comp, by groups or splits. */
#include "product.glsl"

#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

READS(SLOT_PREPARED, uvec4, prepared_quads);
READS(SLOT_ROUTES, int, sorted);

const int LINES = THREADS / 2, OUTPUTS = WITH(PAIRS) ? LINES / 2 : LINES;

/* Lines, and then rows. Each is four pieces and a gap, which keeps neighbours in different banks of shared memory.
 * At the end the sums pass through here, ROUND_ROWS rows at a time. */
const int PITCH = 9, ROWS_AT = LINES * PITCH, ROUND_ROWS = 32, SUMS_PITCH = LINES / 4 + 1;
shared uvec4 tile[(LINES + ROWS) * PITCH];

int first_row, row_count;

int output_row(int r)
{
    return USED > 0 ? sorted[first_row + r] : first_row + r;
}

#ifdef HAS_MATRIX
#include "tile_matrices.glsl"
#else
#include "tile_threads.glsl"
#endif

#ifdef TRELLIS
float stored_sum(int r, int slot);
#include "tile_trellis.glsl"
#endif

/* A byte in the low bits of the half 1024 counts as itself, which spares the slow conversion from integers. */
vec4 word_to_values(uint type, uint codes, float scale, float offset)
{
    uint base = has_offset(type) ? 0x64006400 : 0x64806480;
    vec4 raised = vec4(unpackHalf2x16(codes & 0x00ff00ff ^ base), unpackHalf2x16(codes >> 8 & 0x00ff00ff ^ base));
    return fma(raised.xzyw, vec4(scale), vec4(has_offset(type) ? offset - 1024 * scale : -1152 * scale));
}

/* The thread's share of the next tile, which is on its way while this one is multiplied. */
const int ROWS_APART = THREADS / 8, FETCHES = (ROWS + ROWS_APART - 1) / ROWS_APART;
uvec4 next_weights[4], next_inputs[FETCHES];
int rows_at[FETCHES];

#define SLOT (uint(THREAD) / 2)
#define OWN_CHUNK (uint(THREAD) % 2)
#define EIGHTH (uint(THREAD) % 8)

void unpack_weights(uint type, fetched f, address line, uint c)
{
    chunk k;
    if (!is_float(type))
        k = unpack(type, f, line, c);
    [[unroll]] for (int i = 0; i < 4; i++) {
        int h = i / 2, word = i % 2 * 2;
        if (WITH(INT8)) {
            next_weights[i] = i % 2 == 0 ? k.codes[h] : floatBitsToUint(vec4(k.scale[h], k.offset[h], 0, 0));
        } else if (type == F16) {
            next_weights[i] = i == 0 ? f.a : i == 1 ? f.b : i == 2 ? f.c : f.d;
        } else if (is_float(type)) {
            mat4 w = float_piece(type, f, line, c, h);
            next_weights[i] = eight_halves(w[word], w[word + 1]);
        } else {
            next_weights[i] = eight_halves(word_to_values(type, k.codes[h][word], k.scale[h], k.offset[h]),
                                           word_to_values(type, k.codes[h][word + 1], k.scale[h], k.offset[h]));
        }
    }
}

/* Eight threads fetch a row's part. Chunks past the end are the last again. */
void fetch_rows(int form, uint first)
{
    uint piece = piece_of(type_of(form), min(first + EIGHTH / 4, CHUNKS - 1), EIGHTH / 2 % 2);
    [[unroll]] for (int i = 0; i < FETCHES; i++)
        next_inputs[i] = prepared_quads[rows_at[i] + 2 * piece + EIGHTH % 2];
}

fetched packed_weights;

void take_lines(job j, int form, uint first, bool fetches, bool unpacks)
{
#ifdef TRELLIS
    fetch_slabs(j, first);
#else
    /* The index of a bank must be the same in all threads, and a dense pair has two. */
    const int BANKS = USED == 0 ? LINES / OUTPUTS : 1;
    address line = line_of(j, form, SLOT >= OUTPUTS, j.first + int(SLOT % OUTPUTS));
    uint c = min(first + OWN_CHUNK, CHUNKS - 1);
    for (int side = 0; side < BANKS; side++) {
        address own = address(j.gate.bank + side, line.at);
        if (BANKS == 1 || SLOT / OUTPUTS == side) {
            if (fetches && (unpacks || c < CHUNKS + ZERO_BITS))
                packed_weights = fetch(type_of(form), own, c);
            if (unpacks)
                unpack_weights(type_of(form), packed_weights, own, c);
        }
    }
#endif
}

void store_fetched(uint first)
{
#ifdef TRELLIS
    store_slabs();
#else
    bvec4 is_past_end = bvec4(CHUNKS % 2 != 0 && first + OWN_CHUNK == CHUNKS);
    [[unroll]] for (int i = 0; i < 4; i++)
        tile[SLOT * PITCH + 4 * OWN_CHUNK + i] = mix(next_weights[i], uvec4(0), is_past_end);
#endif
    [[unroll]] for (int i = 0; i < FETCHES; i++)
        tile[ROWS_AT + (i * ROWS_APART + THREAD / 8) * PITCH + EIGHTH] = next_inputs[i];
    barrier();
}

#ifndef TRELLIS
/* With few rows the products are too short to hide a load, so the weights are asked for before both barriers. */
void multiply_fetching_early(job j, int form, uint start, uint end)
{
    fetch_rows(form, start);
    take_lines(j, form, start, true, false);
    [[dont_unroll]] for (uint first = start; first < end; first += 2) {
        take_lines(j, form, first, false, true);
        take_lines(j, form, first + 2, true, false);
        barrier();
        store_fetched(first);
        fetch_rows(form, first + 2);
        multiply_tile(type_of(form));
    }
    barrier();
}
#endif

/* The last turn stores a tile that is not needed. Without that, compilers move each fetch behind the products. */
void multiply(job j, int form)
{
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        int row = output_row(min(i * ROWS_APART + THREAD / 8, row_count - 1));
#ifdef TRELLIS
        rows_at[i] = prepared_row_at(row, args.FIRST_MATRIX + j.part);
#else
        rows_at[i] = prepared_row_at(WITH(PAIR_INPUTS) ? row : row / CHOICES, INPUT_GROUP);
#endif
    }
    uint start = WITH(SPLITS) ? GROUP.z * args.first : 0, end = WITH(SPLITS) ? min(start + args.first, CHUNKS) : CHUNKS;
#ifndef TRELLIS
    if (WITH(EARLY_FETCH)) {
        multiply_fetching_early(j, form, start, end);
        return;
    }
#endif
    fetch_rows(form, start);
    take_lines(j, form, start, true, true);
    store_fetched(start);
    [[dont_unroll]] for (uint first = start + 2; first < end + 2; first += 2) {
        fetch_rows(form, first);
        take_lines(j, form, first, true, true);
        multiply_tile(type_of(form));
        barrier();
        store_fetched(first);
    }
}

float stored_sum(int r, int slot)
{
    uint at = place_of(slot);
    return uintBitsToFloat(tile[r * SUMS_PITCH + at / 4][at % 4]);
}

void leave_sums(int first)
{
    for (int r = THREAD / LINES; r < min(ROUND_ROWS, row_count - first); r += THREADS / LINES)
        outputs[split_at(GROUP.z, first_row + first + r, LINES) + THREAD % LINES] = stored_sum(r, THREAD % LINES);
}

/* Several rows at a time, so that their residuals are loaded together. */
void finish_sums(job j, int first)
{
    const int APART = THREADS / OUTPUTS, AT_ONCE = HAS_TERM(TERM_ADD) ? 8 : 1;
    int slot = int(uint(THREAD) % OUTPUTS), count = min(ROUND_ROWS, row_count - first);
    for (int run = THREAD / OUTPUTS; run < count; run += AT_ONCE * APART) {
        float added[AT_ONCE];
        [[unroll]] for (int i = 0; i < AT_ONCE; i++)
            added[i] = residual_of(j, output_row(first + min(run + i * APART, count - 1)), j.first + slot);
        [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
            int r = run + i * APART;
            if (r < count)
                finish(j, output_row(first + r), j.first + slot, stored_sum(r, slot),
                       WITH(PAIRS) ? stored_sum(r, OUTPUTS + slot) : 0, added[i]);
        }
    }
}

void main()
{
    job j;
    if (USED > 0) {
        int block = 4 * (args.first + GROUP.y);
        row_count = UNIFORM(sorted[block + 2]);
        if (row_count == 0)
            return;
        first_row = sorted[block + 1];
#ifdef TRELLIS
        j = trellis_job(sorted[block], OUTPUTS);
#else
        j = expert_job(sorted[block], OUTPUTS);
#endif
    } else {
        first_row = GROUP.y * ROWS;
        row_count = min(args.rows - first_row, ROWS);
        j = dense_job(OUTPUTS);
    }
    fill_nibble_tables();
    barrier();
    clear_sums();
    CALL_WITH_FORM(multiply, j);

    for (int first = 0; first < row_count; first += ROUND_ROWS) {
        store_sums(first);
        barrier();
#ifdef TRELLIS
        leave_band_sums(j, first);
#else
        if (WITH(SPLITS))
            leave_sums(first);
        else if (j.first + THREAD % OUTPUTS < lines_of(j))
            finish_sums(j, first);
#endif
        barrier();
    }
    if (!WITH(SPLITS))
        pass_rest(first_row, row_count);
}
