/* Products with many rows, which are bound by arithmetic. A workgroup takes THREADS / 2 lines and ROWS rows, 64 inputs
 * at a time: each thread unpacks one chunk to halves in shared memory. Sums are floats.
 * The grid is outputs, by runs of rows or blocks of sort.comp, by groups. */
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
#include "tile_floats.glsl"
#endif

uvec2 four_halves(vec4 x)
{
    return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
}

void chunk_to_halves(uint type, address line, uint c, out uvec4 halves[4])
{
    chunk k;
    if (!is_float(type))
        k = unpack(type, line, c);
    [[unroll]] for (int h = 0; h < 2; h++) {
        mat4 w;
        if (is_float(type))
            w = float_piece(type, line, 2 * c + h);
        else
            w = codes_to_floats(type, k.codes[h]) * k.scale[h];
        if (has_offset(type))
            w += k.offset[h];
        [[unroll]] for (int i = 0; i < 2; i++)
            halves[2 * h + i] = type == F16 ? quad_at(line, 64 * c + 32 * h + 16 * i)
                                            : uvec4(four_halves(w[2 * i]), four_halves(w[2 * i + 1]));
    }
}

/* Eight threads fetch a row's part of the tile. */
const int ROWS_APART = THREADS / 8, FETCHES = (ROWS + ROWS_APART - 1) / ROWS_APART;

void multiply(job j, int form)
{
    uint type = type_of(form), slot = uint(THREAD) / 2, own_chunk = uint(THREAD) % 2, eighth = uint(THREAD) % 8;
    int rows_at[FETCHES];
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        int row = output_row(min(i * ROWS_APART + THREAD / 8, row_count - 1));
        rows_at[i] = prepared_row_at(WITH(PAIR_INPUTS) ? row : row / CHOICES, GROUP.z);
    }
    for (uint first = 0; first < CHUNKS; first += 2) {
        uvec4 x[FETCHES], w[4];
        uint piece = piece_of(type, min(first + eighth / 4, CHUNKS - 1), eighth / 2 % 2);
        [[unroll]] for (int i = 0; i < FETCHES; i++)
            x[i] = prepared_quads[rows_at[i] + 2 * piece + eighth % 2];

        /* The index of a bank must be the same in all threads. */
        for (int side = 0; side < LINES / OUTPUTS; side++)
            if (slot / OUTPUTS == side)
                chunk_to_halves(type, line_of(j, form, side == 1, j.first + int(slot % OUTPUTS)),
                                min(first + own_chunk, CHUNKS - 1), w);
        barrier();
        [[unroll]] for (int i = 0; i < 4; i++)
            tile[slot * PITCH + 4 * own_chunk + i] = CHUNKS % 2 == 0 || first + own_chunk < CHUNKS ? w[i] : uvec4(0);
        [[unroll]] for (int i = 0; i < FETCHES; i++)
            tile[ROWS_AT + (i * ROWS_APART + THREAD / 8) * PITCH + eighth] = x[i];
        barrier();
        multiply_tile();
    }
}

float stored_sum(int r, int slot)
{
    uint at = place_of(slot);
    return uintBitsToFloat(tile[r * SUMS_PITCH + at / 4][at % 4]);
}

void main()
{
    job j;
    if (USED > 0) {
        int block = 4 * (args.first + GROUP.y);
        row_count = sorted[block + 2];
        if (row_count == 0)
            return;
        first_row = sorted[block + 1];
        j = expert_job(sorted[block], OUTPUTS);
    } else {
        first_row = GROUP.y * ROWS;
        row_count = min(args.rows - first_row, ROWS);
        j = dense_job(OUTPUTS);
    }
    fill_nibble_tables();
    barrier();
    clear_sums();
    CALL_WITH_FORM(multiply, j);

    int slot = int(uint(THREAD) % OUTPUTS);
    for (int first = 0; first < row_count; first += ROUND_ROWS) {
        barrier();
        store_sums(first);
        barrier();
        for (int r = THREAD / OUTPUTS; r < min(ROUND_ROWS, row_count - first); r += THREADS / OUTPUTS)
            if (j.first + slot < lines_of(j))
                finish(j, output_row(first + r), j.first + slot, stored_sum(r, slot),
                       WITH(PAIRS) ? stored_sum(r, OUTPUTS + slot) : 0);
    }
    pass_rest(first_row, row_count);
}
