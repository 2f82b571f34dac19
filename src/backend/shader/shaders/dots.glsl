/* The sums of products with few rows, which are bound by memory. A team of LANES threads shares LINES lines. In each
 * turn a thread takes RUN neighbouring chunks of them, unpacks those once and multiplies them with ROWS rows.
 * Several rows take a turn in MOVES of one chunk, which leaves registers for a second workgroup.
 *
 * The bits of a sum depend on LANES, RUN and WITH_INT8, and on nothing else: chunks are added in rising order, and
 * lanes in one fixed order, through shared memory. That needs fewer instructions than shuffles do for several sums.
 *
 * The first turn's loads start before the input is staged. Loads stand under conditions that no compiler can see
 * through, since it would otherwise move them to where they are used. */
#include "staging.glsl"

CONSTANT(CONSTANT_LINES, LINES);
CONSTANT(CONSTANT_BANKS, BANKS);

const int TEAMS = THREADS / LANES, TURNS = (CHUNKS + TURN_CHUNKS - 1) / TURN_CHUNKS;
const int WINDOW_TURNS = (WINDOW + TURN_CHUNKS - 1) / TURN_CHUNKS;
const int MOVES = ROWS > 1 ? RUN : 1, HELD = RUN / MOVES;

/* Reading the inputs of many rows is a bound too, and two neighbours that want the same ones count as one. */
const bool IS_WIDE = ROWS >= 8;
const int TWINS = IS_WIDE ? 2 : 1;
#define TEAM int(uint(THREAD) / (LANES * TWINS) * TWINS + uint(THREAD) % TWINS)
#define LANE int(uint(THREAD) / TWINS % LANES)

float sums[ROWS * LINES];
fetched coming[HELD * LINES];
chunk k[HELD * LINES];

void add_int8_piece(uint type, int n, int h, uint at, int r)
{
    uvec4 x = staged_quads[at];
    vec2 scale_and_sum = staged_pairs[at];
    [[unroll]] for (int i = 0; i < LINES; i++)
        sums[r * LINES + i] = add_codes(type, k[n + i].codes[h], vec2(k[n + i].scale[h], k[n + i].offset[h]), x,
                                        scale_and_sum, sums[r * LINES + i]);
}

void add_float_piece(uint type, mat4 w[LINES], int n, int h, uint at, int r)
{
    mat4 x;
    [[unroll]] for (int i = 0; i < 4; i++)
        x[i] = uintBitsToFloat(staged_quads[i * STAGED_PIECES + at]);
    float x_sum = staged_pairs[at].y;
    [[unroll]] for (int i = 0; i < LINES; i++) {
        precise float part = w[i][0][0] * x[0][0];
        [[unroll]] for (int v = 1; v < 16; v++)
            part = fma(w[i][v / 4][v % 4], x[v / 4][v % 4], part);
        precise float sum =
            is_float(type) ? sums[r * LINES + i] + part : fma(part, k[n + i].scale[h], sums[r * LINES + i]);
        if (has_offset(type))
            sum = fma(k[n + i].offset[h], x_sum, sum);
        sums[r * LINES + i] = sum;
    }
}

/* Chunk n of those that the thread holds in a move. */
uint chunk_of(uint move, int n)
{
    return (move / MOVES * LANES + LANE) * RUN + move % MOVES + n;
}

void fetch_move(uint type, address lines[LINES], uint move)
{
    if (chunk_of(move, 0) < CHUNKS + ZERO_BITS)
        [[unroll]] for (int i = 0; i < HELD * LINES; i++)
            coming[i] = fetch(type, lines[i % LINES], chunk_of(move, i / LINES));
}

void add_piece(uint type, mat4 w[LINES], int n, int h, uint at, int rows)
{
    [[unroll]] for (int r = 0; r < ROWS; r++) {
        if (USED > 0 && r > 0 && r >= rows) /* an expert seldom has all */
            continue;
        if (takes_int8(type))
            add_int8_piece(type, n, h, at + r * ROW_PIECES, r);
        else
            add_float_piece(type, w, n, h, at + r * ROW_PIECES, r);
    }
}

/* Where the first row has piece h of chunk n, if the pieces of the move's turn are staged from `first_at` on. */
uint input_at(uint type, uint move, int n, uint h, uint first_at)
{
    return first_at + staged_place(piece_of(type, chunk_of(move % MOVES, n), h));
}

/* One piece of many rows is hundreds of instructions, so the two of a chunk share them. */
void add_wide_chunk(uint type, uint move, uint first_at)
{
    LOOP(h, 2, 1) {
        [[unroll]] for (int r = 0; r < ROWS; r++)
            add_int8_piece(type, 0, 0, input_at(type, move, 0, h, first_at) + r * ROW_PIECES, r);
        [[unroll]] for (int i = 0; i < LINES; i++)
            k[i] = chunk(uvec4[2](k[i].codes[1], k[i].codes[1]), k[i].scale.yy, k[i].offset.yy);
    }
}

void add_chunks(uint type, address lines[LINES], uint move, uint first_at, int rows)
{
    [[unroll]] for (int piece = 0; piece < 2 * HELD; piece++) {
        int n = piece / 2, h = piece % 2;
        mat4 w[LINES];
        [[unroll]] for (int i = 0; i < LINES; i++) {
            if (is_float(type))
                w[i] = float_piece(type, coming[n * LINES + i], lines[i], chunk_of(move, n), h);
            else if (!takes_int8(type))
                w[i] = codes_to_floats(type, k[n * LINES + i].codes[h]);
        }
        add_piece(type, w, n * LINES, h, input_at(type, move, n, h, first_at), rows);
    }
}

void take_move(uint type, address lines[LINES], uint move, uint first_at, int rows)
{
    bool overlaps = WITH(EARLY_FETCH) && !is_float(type);
    if (!is_float(type))
        [[unroll]] for (int i = 0; i < HELD * LINES; i++)
            k[i] = unpack(type, coming[i], lines[i % LINES], chunk_of(move, i / LINES));
    if (TURNS * MOVES > 1 && overlaps)
        fetch_move(type, lines, move + 1);
    if (IS_WIDE && takes_int8(type))
        add_wide_chunk(type, move, first_at);
    else
        add_chunks(type, lines, move, first_at, rows);
    if (TURNS * MOVES > 1 && !overlaps)
        fetch_move(type, lines, move + 1);
}

/* The index of a bank must be the same in all threads, so teams that differ in it take turns. */
bool enter_bank(int bank, int own, inout address lines[LINES])
{
#ifdef TEAMS_DIFFER_IN_BANKS
    [[unroll]] for (int i = 0; i < LINES; i++)
        lines[i].bank = bank;
#endif
    return BANKS == 1 || bank == own;
}

/* Stages `staged_rows` rows, and multiplies `rows` of them. All threads call it together. */
void multiply_lines(uint type, address lines[LINES], int first_row, int rows, int staged_rows)
{
    int own_bank = lines[0].bank;
    for (int bank = 0; bank < BANKS; bank++)
        if (enter_bank(bank, own_bank, lines))
            fetch_move(type, lines, 0);
    fill_nibble_tables();
    if (WITH(STAGING))
        stage_rows(type, staged_rows);
    [[unroll]] for (int i = 0; i < ROWS * LINES; i++)
        sums[i] = ZERO;
    LOOP(move, TURNS * MOVES, 1) {
        uint turn = move / MOVES, within = WINDOW < CHUNKS ? turn % WINDOW_TURNS : turn;
        if (!WITH(STAGING) && within == 0 && move % MOVES == 0)
            copy_window(type, int(turn) * TURN_CHUNKS, staged_rows);
        for (int bank = 0; bank < BANKS; bank++)
            if (enter_bank(bank, own_bank, lines) && (CHUNKS % TURN_CHUNKS == 0 || chunk_of(move, 0) < CHUNKS))
                take_move(type, lines, move, first_row * ROW_PIECES + 2 * TURN_CHUNKS * within, rows);
    }
}

const int ROUND_SUMS = ROWS * LINES < 8 ? ROWS * LINES : 8, LANE_RUN = LANES < 16 ? LANES : 16;
shared float lane_sums[ROUND_SUMS * TEAMS * (LANES + 1)];
shared float team_sums[ROWS * LINES * TEAMS];

/* Adds up the lanes, for total_of. All threads call it together. Not every compiler unrolls a loop with barriers, so
 * `first` must not be an index into `sums`. */
void total_sums(int rows)
{
    for (int first = 0; first < (ROWS * LINES > ROUND_SUMS ? rows * LINES : 1); first += ROUND_SUMS) {
        [[unroll]] for (int i = 0; i < ROWS * LINES; i++)
            if (i - i % ROUND_SUMS == first)
                lane_sums[(i % ROUND_SUMS * TEAMS + TEAM) * (LANES + 1) + LANE] = sums[i];
        barrier();
        if (THREAD < ROUND_SUMS * TEAMS) {
            precise vec4 four = vec4(0);
            LOOP(lane, LANES, LANE_RUN)
                [[unroll]] for (int i = 0; i < LANE_RUN; i++)
                    four[i % 4] += lane_sums[THREAD * (LANES + 1) + lane + i];
            team_sums[first * TEAMS + THREAD] = sum_of(four);
        }
        barrier();
    }
}

float total_of(int row, int team, int line)
{
    return team_sums[(row * LINES + line) * TEAMS + team];
}
