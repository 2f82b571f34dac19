#version 450
// builds: plain subgroups
/* The gated delta rule. A head's state stays in registers while a workgroup walks through a span, CHUNK rows at a
 * time. With WHOLE it has all of the head and finishes the results. In prompts it has one slice of the values, which
 * evolve independently, and delta_finish follows. Grid: (head, span, slice or 1).
 *
 * Eight threads share a value's line of the state, four keys at a time; a thread has COLUMNS values. Keys and values
 * past the head's size are zeros. Queries and keys are not scaled to their length: each row has factors for that.
 *
 * After a sequence's states comes its log: for each head, tentative row and slice, a record of the key, the slice's
 * changes and the decay. Each slice has its own key since one may be logging while another still replays. */
#include "common.glsl"
#include "recurrent_args.h"

ARGS(delta_args);
#include "delta_result.glsl"

CONSTANT(2, KEY_SIZE);
CONSTANT(3, COLUMNS); /* 2 or 4 */
CONSTANT(4, WHOLE);

READS(7, float, alphas);
READS(8, float, betas);
READS(9, float, taps);
READS(10, float, decays);
READS(11, float, alpha_biases);
WRITES_BANKS(float, numbers);
WRITES_BANKS(vec4, quads);

const int CHUNK = 8, QUADS = (KEY_SIZE + 31) / 32, KEYS = QUADS * 32, TEAMS = THREADS / 8, VALUES = TEAMS * COLUMNS;
const int CHANNELS = 2 * KEYS + VALUES, OWN_CHANNELS = (CHANNELS + THREADS - 1) / THREADS;
const int SLICES = (VALUE_SIZE + DELTA_SLICE - 1) / DELTA_SLICE, RECORD = KEYS + DELTA_SLICE + 4;

shared float mixed[CHUNK * CHANNELS]; /* for each row, its query, its key and the values */
shared float answers[CHUNK * VALUES];
shared vec4 factors[CHUNK]; /* the decay, the strength, and what scales the key and the query */
shared float overlaps[CHUNK];

#define HEAD GROUP.x
#define TEAM (THREAD >> 3)

span mine;
row start;
int bank, unit;
vec4 state[COLUMNS * QUADS];

int key_of(int quad)
{
    return quad * 32 + (THREAD & 7) * 4;
}

int value_of(int column)
{
    return GROUP.z * VALUES + column * TEAMS + TEAM;
}

/* ---- The state and its log ---- */

bool has_value(int column)
{
    return VALUE_SIZE % VALUES == 0 || value_of(column) < VALUE_SIZE;
}

bool is_stored(int n)
{
    return has_value(n / QUADS) && (KEY_SIZE == KEYS || key_of(n % QUADS) < KEY_SIZE);
}

int stored_at(int n)
{
    return unit + (HEAD * VALUE_SIZE + value_of(n / QUADS)) * KEY_SIZE + key_of(n % QUADS) >> 2;
}

void load_state()
{
    [[unroll]] for (int n = 0; n < COLUMNS * QUADS; n++)
        state[n] = vec4(0.0);
    if (start.index > 0) {
        [[unroll]] for (int n = 0; n < COLUMNS * QUADS; n++)
            if (is_stored(n))
                state[n] = quads[bank].at[stored_at(n)];
    }
}

void save_state()
{
    [[unroll]] for (int n = 0; n < COLUMNS * QUADS; n++)
        if (is_stored(n))
            quads[bank].at[stored_at(n)] = state[n];
}

/* Replaying a row gives the bits that running it gave. */
void update(float decay, vec4 key[QUADS], vec4 changes)
{
    [[unroll]] for (int n = 0; n < COLUMNS * QUADS; n++) {
        precise vec4 next = fma(key[n % QUADS], vec4(changes[n / QUADS]), state[n] * decay);
        state[n] = next;
    }
}

int record_at(int entry, int slice)
{
    return unit + args.heads * VALUE_SIZE * KEY_SIZE + ((HEAD * MAX_TENTATIVE + entry) * SLICES + slice) * RECORD;
}

int change_at(int entry, int column)
{
    return record_at(entry, value_of(column) / DELTA_SLICE) + KEYS + value_of(column) % DELTA_SLICE;
}

void replay(int entry)
{
    int at = record_at(entry, GROUP.z);
    vec4 key[QUADS], changes = vec4(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++)
        key[quad] = quads[bank].at[at + key_of(quad) >> 2];
    [[unroll]] for (int column = 0; column < COLUMNS; column++)
        if (has_value(column))
            changes[column] = numbers[bank].at[change_at(entry, column)];
    update(numbers[bank].at[at + KEYS + DELTA_SLICE], key, changes);
}

void log_row(int entry, float decay, vec4 key[QUADS], vec4 changes)
{
    if (TEAM < (WHOLE != 0 ? SLICES : 1)) {
        int at = record_at(entry, GROUP.z + TEAM);
        [[unroll]] for (int quad = 0; quad < QUADS; quad++)
            quads[bank].at[at + key_of(quad) >> 2] = key[quad];
        if ((THREAD & 7) == 0)
            numbers[bank].at[at + KEYS + DELTA_SLICE] = decay;
    }
    int column = THREAD & 7;
    if (column < COLUMNS && has_value(column))
        numbers[bank].at[change_at(entry, column)] = changes[column];
}

/* ---- The convolution: a thread has every THREADS-th of the workgroup's channels ---- */

int channels[OWN_CHANNELS]; /* -1 for padding */
float weights[OWN_CHANNELS * TAPS], recent[OWN_CHANNELS * TAPS], inputs[OWN_CHANNELS * CHUNK];

int channel_at(int place)
{
    int keys = args.key_heads * KEY_SIZE, value = GROUP.z * VALUES + place - 2 * KEYS;
    if (place >= 2 * KEYS)
        return place < CHANNELS && value < VALUE_SIZE ? 2 * keys + HEAD * VALUE_SIZE + value : -1;
    return place % KEYS < KEY_SIZE ? place / KEYS * keys + HEAD % args.key_heads * KEY_SIZE + place % KEYS : -1;
}

void begin_convolution()
{
    [[unroll]] for (int c = 0; c < OWN_CHANNELS; c++) {
        channels[c] = channel_at(c * THREADS + THREAD);
        int channel = max(channels[c], 0);
        [[unroll]] for (int i = 0; i < TAPS; i++) {
            int index = start.index - TAPS + i;
            float kept = i > 0 ? ring[ring_line(start.sequence, index + RING_LINES, args.channels) + channel] : 0.0;
            weights[c * TAPS + i] = taps[channel * TAPS + i];
            recent[c * TAPS + i] = index >= 0 ? kept : 0.0;
        }
    }
}

void load_inputs(int first)
{
    [[unroll]] for (int n = 0; n < CHUNK; n++) {
        int at = (mine.first + min(first + n, mine.count - 1)) * args.in_pitch + args.in_offset;
        [[unroll]] for (int c = 0; c < OWN_CHANNELS; c++)
            inputs[c * CHUNK + n] = source[at + max(channels[c], 0)];
    }
}

/* A whole span is too short to reach the lines of the ring that other heads may still be reading. */
void convolve(int first, int count)
{
    [[dont_unroll]] for (int n = 0; n < count; n++) {
        int line = ring_line(start.sequence, start.index + first + n, args.channels);
        [[unroll]] for (int c = 0; c < OWN_CHANNELS; c++) {
            int place = c * THREADS + THREAD;
            float newest = inputs[c * CHUNK];
            [[unroll]] for (int next = 1; next < CHUNK; next++) /* registers cannot be indexed */
                inputs[c * CHUNK + next - 1] = inputs[c * CHUNK + next];
            precise float sum = 0.0;
            [[unroll]] for (int i = 0; i < TAPS; i++) {
                recent[c * TAPS + i] = i + 1 < TAPS ? recent[c * TAPS + min(i + 1, TAPS - 1)] : newest;
                sum = fma(weights[c * TAPS + i], recent[c * TAPS + i], sum);
            }
            if (place < CHANNELS)
                mixed[n * CHANNELS + place] = channels[c] >= 0 ? silu(sum) : 0.0;
            if (WHOLE != 0 && channels[c] >= 0 && (place >= 2 * KEYS || HEAD < args.key_heads))
                ring[line + channels[c]] = newest;
        }
    }
}

/* ---- The rows of a chunk ---- */

/* Exact to about 1e-7 of the larger of 1 and the result, as the decay needs and a driver's log need not be. */
float softplus(float x)
{
    float small = exp(-abs(x)), z = small / (2.0 + small), series = 1.0 / 13.0;
    [[unroll]] for (int n = 11; n > 0; n -= 2)
        series = series * z * z + 1.0 / float(n);
    return 2.0 * z * series + max(x, 0.0);
}

const int LANES = THREADS / CHUNK; /* that share a row outside the recurrence */

void find_factors(int n, float rate, float alpha, float beta)
{
    vec4 sums = vec4(0.0);
    for (int i = 0; i < KEYS; i += LANES) {
        float query = mixed[n * CHANNELS + i + THREAD % LANES], key = mixed[n * CHANNELS + KEYS + i + THREAD % LANES];
        sums += vec4(key * key, query * query, key * query, 0.0);
    }
    sums = team_sum(sums, LANES);
    if (THREAD % LANES == 0) {
        vec2 scales = inversesqrt((sums.xy + 1e-6) * vec2(1.0, float(KEY_SIZE)));
        factors[THREAD / LANES] = vec4(exp(rate * softplus(alpha)), sigmoid(beta), scales);
        overlaps[THREAD / LANES] = sums.z;
    }
}

vec4 mixed_quad(int at)
{
    return vec4(mixed[at], mixed[at + 1], mixed[at + 2], mixed[at + 3]);
}

float read_state(int column, vec4 vector[QUADS])
{
    vec2 sums = vec2(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++) {
        vec4 cells = state[column * QUADS + quad];
        sums = fma(cells.zw, vector[quad].zw, fma(cells.xy, vector[quad].xy, sums));
    }
    return sums.x + sums.y;
}

/* Key and query both read the state as it was, so that their sums over threads go together; the query's overlap with
 * the key then accounts for the write. `entry` is negative for a row that is not logged. */
void advance(int n, int entry)
{
    vec4 key[QUADS], query[QUADS], factor = factors[n], changes = vec4(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++) {
        query[quad] = mixed_quad(n * CHANNELS + key_of(quad));
        key[quad] = mixed_quad(n * CHANNELS + KEYS + key_of(quad));
    }
    [[unroll]] for (int c = 0; c < COLUMNS; c += 2) {
        int value = c * TEAMS + TEAM;
        vec2 values = vec2(mixed[n * CHANNELS + 2 * KEYS + value], mixed[n * CHANNELS + 2 * KEYS + value + TEAMS]);
        vec4 read = vec4(read_state(c, key), read_state(c + 1, key), read_state(c, query), read_state(c + 1, query));
        read = team_sum(read, 8) * factor.x;
        precise vec2 change = (values - read.xy * factor.z) * (factor.y * factor.z);
        vec2 answer = (read.zw + change * overlaps[n]) * factor.w;
        if ((THREAD & 7) < 2)
            answers[n * VALUES + value + (THREAD & 1) * TEAMS] = (THREAD & 1) == 0 ? answer.x : answer.y;
        changes[c] = change.x;
        changes[c + 1] = change.y;
    }
    update(factor.x, key, changes);
    if (entry >= 0)
        log_row(entry, factor.x, key, changes);
}

void write_answers(int row_number, bool wanted, vec4 gains, vec4 gate)
{
    int at = result_at(row_number, HEAD), line = THREAD / LANES * VALUES;
    if (WHOLE != 0) {
        vec4 raw;
        [[unroll]] for (int i = 0; i < 4; i++)
            raw[i] = answers[line + finished_value(i)];
        finish_head(wanted, at, raw, gains, gate);
        return;
    }
    for (int i = THREAD % LANES; i < VALUES; i += LANES)
        if (wanted && GROUP.z * VALUES + i < VALUE_SIZE)
            result[at + GROUP.z * VALUES + i] = answers[line + i];
}

void main()
{
    mine = spans[GROUP.y];
    start = rows[mine.first];
    bank = start.sequence / args.states_per_bank;
    unit = start.sequence % args.states_per_bank * args.state_size;
    load_state();
    begin_convolution();
    load_inputs(0);
    float rate = decays[HEAD], bias = args.has_bias != 0 ? alpha_biases[HEAD] : 0.0;
    vec4 gains = WHOLE != 0 ? load_gains() : vec4(1.0);
    for (int entry = 0; entry < mine.replay; entry++)
        replay(entry);

    int settled = mine.count - mine.tentative;
    for (int first = 0; first < mine.count; first += CHUNK) {
        int count = min(CHUNK, mine.count - first), own = min(THREAD / LANES, count - 1);
        int row_number = mine.first + first + own;
        float alpha = alphas[row_number * args.alpha_pitch + args.alpha_offset + HEAD];
        float beta = betas[row_number * args.beta_pitch + args.beta_offset + HEAD];
        vec4 gate = WHOLE != 0 ? load_gates(row_number, HEAD) : vec4(0.0);
        convolve(first, count);
        if (first + CHUNK < mine.count)
            load_inputs(first + CHUNK);
        barrier();
        find_factors(own, rate, alpha + bias, beta);
        barrier();
        [[dont_unroll]] for (int n = 0; n < count; n++) {
            if (first + n == settled)
                save_state();
            advance(n, first + n - settled);
        }
        barrier();
        write_answers(row_number, THREAD / LANES < count, gains, gate);
    }
    if (mine.tentative == 0)
        save_state();
}
