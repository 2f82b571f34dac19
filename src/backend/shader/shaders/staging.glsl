/* Brings the pieces of a workgroup's rows into shared memory. WITH_STAGING it makes them all from the floats; else it
 * copies prepared ones, WINDOW chunks of each row at a time.
 * The includer defines STAGED_ROWS and input_row(staged row). */

CONSTANT(CONSTANT_LANES, LANES);
CONSTANT(CONSTANT_RUN, RUN);
CONSTANT(CONSTANT_WINDOW, WINDOW);
const int TURN_CHUNKS = LANES * RUN;

READS(SLOT_PREPARED, uvec4, prepared_quads);
READS(SLOT_PREPARED, vec2, prepared_pairs);
READS(SLOT_PREPARED, float, prepared_floats);

const int ROW_PIECES = 2 * WINDOW, STAGED_PIECES = STAGED_ROWS * ROW_PIECES;
shared uvec4 staged_quads[(WITH(FLOATS) ? 4 : 1) * STAGED_PIECES];
shared vec2 staged_pairs[STAGED_PIECES];

bool takes_int8(uint type)
{
    return WITH(INT8) && !is_float(type);
}

/* Neighbouring threads read a part of each 8 pieces, in a pattern that depends on the type. Shuffling the runs of 8
 * puts what they read into different banks. */
uint staged_place(uint piece)
{
    uvec3 bits = uvec3(piece % (2 * TURN_CHUNKS)) >> uvec3(3, 4, 5) & 1;
    return piece ^ (RUN == 1 ? (bits.x ^ bits.y) * 7 : bits.x ^ bits.z ^ bits.y * 6);
}

/* A slot is a piece, or with a norm a share, of one row. A thread takes every THREADS-th, in passes of one piece. */
const int ROW_SLOTS = WITH(NORM) ? SHARES : PIECES, SLOTS = STAGED_ROWS * ROW_SLOTS;
const int SLOT_PASSES = (PIECES + ROW_SLOTS - 1) / ROW_SLOTS, PASSES = (SLOTS + THREADS - 1) / THREADS * SLOT_PASSES;
mat4 next_piece, next_gain;

/* The row, the share and the piece. */
uvec3 work_of(uint pass)
{
    uint slot = pass / SLOT_PASSES * THREADS + THREAD;
    uint row = STAGED_ROWS > 1 || SLOTS % THREADS != 0 ? slot / ROW_SLOTS : 0, share = slot - row * ROW_SLOTS;
    return uvec3(row, share, share + pass % SLOT_PASSES * ROW_SLOTS);
}

/* The first pass is loaded before the weights are, so that it does not wait behind them. */
void load_pass(uint pass, int rows)
{
    uvec3 work = work_of(pass);
    if (WITH(STAGING) && work.x < rows && work.z < PIECES + ZERO_BITS) {
        next_piece = load_piece(input_row(STAGED_ROWS > 1 ? int(work.x) : 0), INPUT_GROUP, int(work.z));
        next_gain = load_gain(int(work.z));
    }
}

void stage_piece(uint type, uint at, mat4 x)
{
    if (takes_int8(type)) {
        uvec4 codes;
        staged_pairs[at] = quantize_piece(x, codes);
        staged_quads[at] = codes;
    } else {
        staged_pairs[at] = vec2(1, piece_sum(x));
        [[unroll]] for (int i = 0; i < 4; i++)
            staged_quads[i * STAGED_PIECES + at] = floatBitsToUint(x[i]);
    }
}

void stage_rows(uint type, int rows)
{
    vec4 squares = vec4(ZERO);
    LOOP(pass, PASSES, 1) {
        uvec3 work = work_of(pass);
        bool has_piece = work.x < rows && (PIECES % ROW_SLOTS == 0 || work.z < PIECES);
        if (pass % SLOT_PASSES == 0)
            squares = vec4(ZERO);
        mat4 x;
        if (has_piece)
            x = apply_gain(next_piece, next_gain, squares);
        if (PASSES > 1)
            load_pass(pass + 1, rows);
        if (has_piece)
            stage_piece(type, work.x * ROW_PIECES + staged_place(work.z), x);
        if (work.x < rows)
            keep_squares(int(work.x), int(work.y), squares);
    }
    barrier();
    gather_squares();
}

void copy_window(uint type, int first_chunk, int rows)
{
    if (WINDOW < CHUNKS)
        barrier();
    [[unroll]] for (int first = 0; first < STAGED_PIECES; first += THREADS) {
        uint at = first + THREAD;
        int row = int(at / ROW_PIECES);
        if ((first + THREADS > STAGED_PIECES && at >= STAGED_PIECES) || (USED > 0 && ROWS > 1 && row >= rows))
            continue;
        uint piece = min(2 * first_chunk + staged_place(at % ROW_PIECES), PIECES - 1);
        int from = prepared_row_at(input_row(min(row, rows - 1)), INPUT_GROUP);
        if (takes_int8(type)) {
            staged_quads[at] = prepared_quads[from + PLANE_CODES * PIECES + piece];
            staged_pairs[at] = prepared_pairs[2 * (from + PLANE_SCALES * PIECES) + piece];
        } else {
            staged_pairs[at] = vec2(1, prepared_floats[4 * (from + PLANE_SCALES * PIECES) + 2 * PIECES + piece]);
            [[unroll]] for (int i = 0; i < 4; i++)
                staged_quads[i * STAGED_PIECES + at] = prepared_quads[from + (PLANE_FLOATS + i) * PIECES + piece];
        }
    }
    barrier();
}

/* A barrier must follow stage_rows first. */
float row_factor(int row)
{
    if (WITH(STAGING) || !WITH(NORM))
        return norm_factor(row);
    return prepared_floats[4 * (prepared_row_at(input_row(row), INPUT_GROUP) + PLANE_COUNT * PIECES)];
}
