/* The sums of products with few rows, which are bound by memory. A team of LANES threads shares LINES lines; each takes
 * every LANES-th chunk of them, unpacks it once and multiplies it with ROWS rows.
 *
 * The bits of a sum depend on LANES and on WITH_INT8, and on nothing else: chunks are added in rising order, and lanes
 * in one fixed order, through shared memory. That needs fewer instructions than shuffles do for several sums.
 *
 * The includer defines STAGED_ROWS and input_row(staged row). */

CONSTANT(CONSTANT_LINES, LINES);
CONSTANT(CONSTANT_LANES, LANES);

const int TEAMS = THREADS / LANES;
#define TEAM int(uint(THREAD) / LANES)
#define LANE int(uint(THREAD) % LANES)

READS(SLOT_PREPARED, uvec4, prepared_quads);
READS(SLOT_PREPARED, vec2, prepared_pairs);
READS(SLOT_PREPARED, float, prepared_floats);

const int STAGED_PIECES = WITH(STAGING) ? STAGED_ROWS * PIECES : 1;
shared uvec4 staged_quads[(WITH(FLOATS) ? 4 : 1) * STAGED_PIECES];
shared vec2 staged_pairs[STAGED_PIECES];

bool takes_int8(uint type)
{
    return WITH(INT8) && !is_float(type);
}

/* All that must precede multiply_lines. All threads call it together. */
void stage_input(uint type, int group, int rows)
{
    fill_nibble_tables();
    if (WITH(STAGING)) {
        vec4 squares = vec4(ZERO);
        for (int first = 0; first < STAGED_PIECES; first += THREADS) {
            int at = first + THREAD;
            if ((STAGED_PIECES % THREADS != 0 || ROWS > 1) && at >= rows * PIECES)
                continue;
            int row = STAGED_ROWS == 1 ? 0 : at / PIECES;
            mat4 x = load_piece(input_row(row), group, at - row * PIECES, squares);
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
        keep_squares(squares);
    }
    if (WITH(STAGING) || USES_NIBBLE_TABLES)
        barrier();
    if (WITH(STAGING))
        gather_squares();
}

/* For rows_at. */
int locate_row(int staged_row, int group)
{
    return WITH(STAGING) ? staged_row * PIECES : prepared_row_at(input_row(staged_row), group);
}

/* After total_sums. */
float row_factor(int staged_row, int group)
{
    if (WITH(STAGING) || !WITH(NORM))
        return norm_factor();
    return prepared_floats[4 * (locate_row(staged_row, group) + PLANE_COUNT * PIECES)];
}

float sums[ROWS * LINES];
int rows_at[ROWS];

/* Rows are left out in runs of this many. An expert has few, and a branch keeps loads from being started early. */
const int ROW_RUN = USED > 0 ? 1 : ROWS < 4 ? ROWS : 4;

void add_int8_piece(uint type, chunk k[LINES], int h, int piece, int r)
{
    int at = rows_at[r];
    uvec4 x = WITH(STAGING) ? staged_quads[at + piece] : prepared_quads[at + PLANE_CODES * PIECES + piece];
    vec2 scale_and_sum =
        WITH(STAGING) ? staged_pairs[at + piece] : prepared_pairs[2 * (at + PLANE_SCALES * PIECES) + piece];
    [[unroll]] for (int i = 0; i < LINES; i++)
        sums[r * LINES + i] =
            add_codes(type, k[i].codes[h], vec2(k[i].scale[h], k[i].offset[h]), x, scale_and_sum, sums[r * LINES + i]);
}

void add_float_piece(uint type, chunk k[LINES], mat4 w[LINES], int h, int piece, int r)
{
    int at = rows_at[r];
    mat4 x;
    [[unroll]] for (int i = 0; i < 4; i++)
        x[i] = uintBitsToFloat(WITH(STAGING) ? staged_quads[i * STAGED_PIECES + at + piece]
                                             : prepared_quads[at + (PLANE_FLOATS + i) * PIECES + piece]);
    float x_sum = WITH(STAGING) ? staged_pairs[at + piece].y
                                : prepared_floats[4 * (at + PLANE_SCALES * PIECES) + 2 * PIECES + piece];
    [[unroll]] for (int i = 0; i < LINES; i++) {
        precise float part = w[i][0][0] * x[0][0];
        [[unroll]] for (int n = 1; n < 16; n++)
            part = fma(w[i][n / 4][n % 4], x[n / 4][n % 4], part);
        precise float sum = is_float(type) ? sums[r * LINES + i] + part : fma(part, k[i].scale[h], sums[r * LINES + i]);
        if (has_offset(type))
            sum = fma(k[i].offset[h], x_sum, sum);
        sums[r * LINES + i] = sum;
    }
}

void add_chunk(uint type, address lines[LINES], uint c, int rows)
{
    chunk k[LINES];
    if (!is_float(type))
        [[unroll]] for (int i = 0; i < LINES; i++)
            k[i] = unpack(type, lines[i], c);
    [[unroll]] for (int h = 0; h < 2; h++) {
        int piece = int(piece_of(type, c, h));
        mat4 w[LINES];
        [[unroll]] for (int i = 0; i < LINES; i++) {
            if (is_float(type))
                w[i] = float_piece(type, lines[i], piece);
            else if (!takes_int8(type))
                w[i] = codes_to_floats(type, k[i].codes[h]);
        }
        [[unroll]] for (int run = 0; run < ROWS; run += ROW_RUN) {
            if (run == 0 || run < rows) {
                [[unroll]] for (int r = 0; r < ROW_RUN; r++) {
                    if (takes_int8(type))
                        add_int8_piece(type, k, h, piece, run + r);
                    else
                        add_float_piece(type, k, w, h, piece, run + r);
                }
            }
        }
    }
}

/* Asks for a word of each line, spread so that the team's first two turns find their weights in a cache. Compilers move
 * a load that is not volatile to where it is used. */
volatile READS_BANKS(uint, touched_words);
uint touched[LINES];

void touch_lines(int form, address lines[LINES])
{
    uint at = LANE * min(line_bytes_of(form) / LANES, 2 * line_bytes_of(form) / CHUNKS);
    [[unroll]] for (int i = 0; i < LINES; i++) {
        address line = lines[i];
        touched[i] = WITH(EARLY_TOUCH) ? touched_words[line.bank].at[(line.at + at) / 4] : 0;
    }
}

/* Seems to use the touched words, so that the compiler keeps their loads. */
void clear_sums()
{
    [[unroll]] for (int i = 0; i < ROWS * LINES; i++)
        sums[i] = WITH(EARLY_TOUCH) && i < LINES ? uintBitsToFloat(touched[i] & ZERO_BITS) : ZERO;
}

void multiply_lines(uint type, address lines[LINES], int rows)
{
    for (int first = 0; first < CHUNKS; first += LANES)
        if (CHUNKS % LANES == 0 || first + LANE < CHUNKS)
            add_chunk(type, lines, first + LANE, rows);
}

const int ROUND_SUMS = ROWS * LINES < 8 ? ROWS * LINES : 8;
shared float lane_sums[ROUND_SUMS * TEAMS * (LANES + 1)];
shared float team_sums[ROWS * LINES * TEAMS];

/* Adds up the lanes, for total_of. All threads call it together. */
void total_sums(int rows)
{
    [[unroll]] for (int first = 0; first < ROWS * LINES; first += ROUND_SUMS) {
        if (first == 0 || first < rows * LINES) {
            [[unroll]] for (int i = 0; i < ROUND_SUMS; i++)
                lane_sums[(i * TEAMS + TEAM) * (LANES + 1) + LANE] = sums[first + i];
            barrier();
            if (THREAD < ROUND_SUMS * TEAMS) {
                precise vec4 four = vec4(0);
                [[unroll]] for (int lane = 0; lane < LANES; lane++)
                    four[lane % 4] += lane_sums[THREAD * (LANES + 1) + lane];
                team_sums[first * TEAMS + THREAD] = sum_of(four);
            }
            barrier();
        }
    }
}

float total_of(int row, int team, int line)
{
    return team_sums[(row * LINES + line) * TEAMS + team];
}
