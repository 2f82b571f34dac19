/* Before attention: LINE_LANES threads norm and turn a head of q, k or v, as a *line* in the shared floats of `room`,
 * and store it. Storing a cell twice disturbs nobody who reads it meanwhile. */

READS(SLOT_K, float, k);
READS(SLOT_V, float, v);
READS(SLOT_Q_GAIN, float, q_gain);
READS(SLOT_K_GAIN, float, k_gain);
READS(SLOT_V_GAIN, float, v_gain);
READS(SLOT_FREQUENCIES, float, frequencies);

const int OF_Q = 0, OF_K = 1, OF_V = 2;
const int LANE_VALUES = (LONGEST + LINE_LANES - 1) / LINE_LANES;

#define LINE_LANE (THREAD & LINE_LANES - 1)

float leading_bits(float x)
{
    return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u);
}

/* position * frequency, within a half turn of zero. A driver need not fuse an fma, so the large terms are products of
 * 12 bits by 12, which are exact. */
float rope_angle(int position, float frequency)
{
    const float TURN_HIGH = 2607.0 / 16384.0, TURN_LOW = 3.6290748145e-5; /* their sum is 1 / 2 pi */
    precise float head = leading_bits(frequency), large = head * TURN_HIGH, high = leading_bits(large);
    precise float low = (large - high) + ((frequency - head) * TURN_HIGH + frequency * TURN_LOW);
    precise float turns = fract(float(position & ~4095) * high) + fract(float(position & 4095) * high);
    turns += fract(float(position) * low);
    precise float angle = 6.2831853072 * (turns - floor(turns + 0.5));
    return angle;
}

void turn(int line, int pair, int position, float frequency)
{
    bool adjacent = WITH(ADJACENT_PAIRS);
    int first = args.rope_offset + (adjacent ? 2 * pair : pair), second = first + (adjacent ? 1 : args.rope_pairs);
    float angle = rope_angle(position, frequency), a = room[line + first], b = room[line + second];
    precise vec2 turned = args.rope_magnitude * fma(vec2(a, b), vec2(cos(angle)), vec2(-b, a) * sin(angle));
    room[line + first] = turned.x;
    room[line + second] = turned.y;
}

/* To the nearest, and ties to even. */
uint without_bits(float x, uint dropped)
{
    uint bits = floatBitsToUint(x);
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return 0x7fc00000u;
    return (bits + (1u << dropped - 1u) - 1u + (bits >> dropped & 1u)) >> dropped << dropped;
}

/* Drivers may truncate when they pack. */
uint nearest_halves(float a, float b)
{
    vec2 pair = vec2(abs(a) > 65504.0 ? sign(a) * 65504.0 : a, abs(b) > 65504.0 ? sign(b) * 65504.0 : b);
    return packHalf2x16(uintBitsToFloat(uvec2(without_bits(pair.x, 13u), without_bits(pair.y, 13u))));
}

uint short_pair(int line, int type, int pair)
{
    float a = room[line + 2 * pair], b = room[line + 2 * pair + 1];
    return type == F16 ? nearest_halves(a, b) : without_bits(a, 16u) >> 16 | without_bits(b, 16u);
}

/* Rounds by the rules of quant/blocks.h. */
void store_codes(int line, run r, int cell, int piece)
{
    float peak = 0.0;
    for (int i = (piece & ~3) * 8, end = i + 32; i < end; i++)
        peak = abs(room[line + i]) > abs(peak) ? room[line + i] : peak;
    float scale = r.type == Q8_0 ? abs(peak) / 127.0 : peak / -8.0, inverse = abs(scale) > 1e-37 ? 1.0 / scale : 0.0;
    uvec2 codes = uvec2(0);
    [[unroll]] for (int i = 0; i < 8; i++) {
        precise float x = room[line + piece * 8 + i] * inverse;
        if (r.type == Q8_0)
            codes[i / 4] |= uint(int(x + sign(x) * 0.49999997) + 128 & 255) << i % 4 * 8;
        else
            codes.x |= uint(clamp(int(x + 8.5), 0, 15)) << i * 4;
    }
    int at = r.at * 4 + piece_number(r, cell, piece) * (r.type == Q8_0 ? 2 : 1);
    words[r.bank].at[at] = codes.x;
    if (r.type == Q8_0)
        words[r.bank].at[at + 1] = codes.y;
    if ((piece & 3) == 0) { /* the other half of the word may be another row's */
        int number = scale_number(r, cell, piece), shift = (number & 1) * 16;
        uint bits = nearest_halves(scale, 0.0) << shift;
        atomicAnd(words[r.bank].at[number >> 1], ~(0xffffu << shift) | bits);
        atomicOr(words[r.bank].at[number >> 1], bits);
    }
}

void store_cell(int line, run r, int cell)
{
    bool is_coded = r.type == Q8_0 || r.type == Q4_0;
    int shift = is_coded ? 0 : r.type == F32 ? 3 : 2; /* a thread takes a piece of codes, or else a word */
    [[dont_unroll]] for (int i = LINE_LANE; i < r.pieces << shift; i += LINE_LANES) {
        int at = r.at * 4 + (piece_number(r, cell, i >> shift) << shift) + (i & (1 << shift) - 1);
        if (is_coded)
            store_codes(line, r, cell, i);
        else
            words[r.bank].at[at] = r.type == F32 ? floatBitsToUint(room[line + i]) : short_pair(line, r.type, i);
    }
}

/* A thread's share of a line, as it was loaded. */
float line_values[LANE_VALUES], line_gains[LANE_VALUES], first_frequency;
head_args line_args;

#define LOAD_LINE(from, start, size)                                                                                   \
    line_args = args.from;                                                                                             \
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++) {                                                                 \
        int i = size == LANE_VALUES * LINE_LANES ? n * LINE_LANES + LINE_LANE : min(n * LINE_LANES + LINE_LANE, size - 1); \
        line_values[n] = from[start + i];                                                                              \
        line_gains[n] = has_gain ? from##_gain[min(i, line_args.norm_width - 1)] : 1.0;                                \
    }

void load_line(int kind, int row_number, int head)
{
    bool has_gain = (args.options & WITH_GAINS << kind) != 0;
    first_frequency = LINE_LANE < args.rope_pairs ? frequencies[LINE_LANE] : 0.0;
    if (kind == OF_Q) {
        LOAD_LINE(q, query_at(row_number, head), KEY_SIZE)
    } else if (kind == OF_K) {
        LOAD_LINE(k, row_number * args.k.pitch + args.k.offset + head * KEY_SIZE, KEY_SIZE)
    } else {
        LOAD_LINE(v, row_number * args.v.pitch + args.v.offset + head * VALUE_SIZE, VALUE_SIZE)
    }
}

/* By the whole workgroup, after load_line. Ends with a barrier. */
void make_line(int line, int kind, int position)
{
    head_args from = line_args;
    precise float squares = 0.0;
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++)
        squares += n * LINE_LANES + LINE_LANE < from.norm_width ? line_values[n] * line_values[n] : 0.0;
    precise float factor = inversesqrt(team_sum(squares, LINE_LANES) / float(max(from.norm_width, 1)) + from.epsilon);
    [[unroll]] for (int n = 0; n < LANE_VALUES; n++) {
        int i = n * LINE_LANES + LINE_LANE;
        precise float y = i < from.norm_width ? line_values[n] * factor * line_gains[n] : line_values[n];
        if (i < LONGEST)
            room[line + i] = y;
    }
    barrier();
    [[dont_unroll]] for (int pair = LINE_LANE; kind != OF_V && pair < args.rope_pairs; pair += LINE_LANES)
        turn(line, pair, position, pair < LINE_LANES ? first_frequency : frequencies[pair]);
    barrier();
}

void store_line(int line, int kind, int page, int head, int index)
{
    if (LATENT == 0 && kind == OF_V)
        store_cell(line, value_run(page, head), index & PAGE_CELLS - 1);
    else
        store_cell(line, key_run(page, head), index & PAGE_CELLS - 1);
}
