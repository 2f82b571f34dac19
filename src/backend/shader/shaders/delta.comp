#version 450
// builds: plain subgroups
/* The whole delta rule, for short spans: a workgroup has all of a head. The bits do not depend on its size.
 * A CHUNK of 1 says that every span has one row. */
#include "delta.glsl"
#include "delta_state.glsl"

shared float gated[CHUNK * VALUES];

/* The others sit out the sums of a row, unless those have a barrier. */
#define HAS_ROW (SUBGROUP < DELTA_LANES || THREAD < max(CHUNK * DELTA_LANES, SUBGROUP))

/* Hides a count from compilers that unroll every loop whose count they know. */
#define UNKNOWN(count) ((count) | args.rows >> 31)

span mine;
row start;

/* -1 for padding. */
int channel_at(int place)
{
    int keys = args.key_heads * KEY_SIZE, within = place < KEYS ? place : place - KEYS;
    if (place >= 2 * KEYS)
        return place - 2 * KEYS < VALUE_SIZE ? 2 * keys + HEAD * VALUE_SIZE + place - 2 * KEYS : -1;
    return within < KEY_SIZE ? (place < KEYS ? 0 : keys) + key_head_of(HEAD) * KEY_SIZE + within : -1;
}

/* A short span does not reach the lines of the ring that other heads may still be reading. */
void mix_channel(int first, int n, int place)
{
    int channel = channel_at(place), row_number = mine.first + first + n;
    row own = row(0, start.sequence, start.index + first + n, 0, 0, 0, 0, 0);
    float newest = input_of(row_number, max(channel, 0)), y = convolve(row_number, own, first + n, max(channel, 0));
    MIXED(n, place) = channel >= 0 ? y : 0.0;
    if (channel >= 0 && (place >= 2 * KEYS || HEAD < args.key_heads))
        ring[ring_line(own.sequence, own.index, args.channels) + channel] = newest;
}

/* Threads take the channels, the gates or the rates, which are all fetched at the same time. */
void prepare_chunk(int first, int count)
{
    const uint PLACES = CHANNELS + VALUES;
    [[dont_unroll]] for (uint item = THREAD; item < count * PLACES; item += THREADS) {
        int n = CHUNK == 1 ? 0 : int(item / PLACES), place = int(item - n * PLACES), value = place - CHANNELS;
        if (place < CHANNELS)
            mix_channel(first, n, place);
        else
            gated[n * VALUES + value] = gate_of(mine.first + first + n, HEAD, min(value, VALUE_SIZE - 1));
    }
    [[dont_unroll]] for (int item = THREADS - 1 - THREAD; BY_LINE != 0 && item < count * KEYS; item += THREADS) {
        int n = int(uint(item) / KEYS), key = item - n * KEYS;
        MIXED(n, DECAYS + key) = decay_of(mine.first + first + n, HEAD, HEAD * KEY_SIZE + min(key, KEY_SIZE - 1));
    }
    int n = THREADS - 1 - THREAD;
    if (n < count) {
        vec2 rates = rates_of(mine.first + first + n, HEAD);
        MIXED(n, CHANNELS + DECAY) = rates.x;
        MIXED(n, CHANNELS + STRENGTH) = rates.y;
    }
}

/* Eight threads take each. */
void find_factors(int n, bool wanted)
{
    int which = LANE >> 3, at = n * LINE_QUADS + (THREAD & 7);
    int left = at + (which == KEY_SCALE ? KEYS / 4 : 0), right = at + (which == QUERY_SCALE ? 0 : KEYS / 4);
    precise vec4 sums = vec4(0.0);
    [[dont_unroll]] for (int i = 0; i < UNKNOWN(KEYS / 4); i += 8)
        sums = fma(mixed[left + i], mixed[right + i], sums);
    precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
    float factor = factor_of(which, team_sum(sum, 8));
    if (wanted && which <= OVERLAP && (THREAD & 7) == 0)
        MIXED(n, CHANNELS + which) = factor;
}

void write_answers(int first, int n, bool wanted)
{
    precise float squares = 0.0;
    [[dont_unroll]] for (int i = LANE; i < UNKNOWN(VALUE_SIZE); i += DELTA_LANES)
        squares = fma(answers[n * VALUES + i], answers[n * VALUES + i], squares);
    float factor = norm_factor(squares);
    [[dont_unroll]] for (int i = LANE; wanted && i < UNKNOWN(VALUE_SIZE); i += DELTA_LANES) {
        precise float y = answers[n * VALUES + i] * factor * gated[n * VALUES + i];
        result[result_at(mine.first + first + n, HEAD) + i] = y;
    }
}

void main()
{
    mine = UNIFORM(spans[GROUP.y]);
    if (CHUNK == 1)
        mine = span(GROUP.y, 1, mine.replay, mine.tentative);
    start = rows[mine.first];
    load_state(start);
    for (int first = 0; first < mine.count; first += CHUNK) {
        int count = min(CHUNK, mine.count - first), own = int(uint(THREAD) / DELTA_LANES);
        if (first > 0)
            barrier();
        prepare_chunk(first, count);
        barrier();
        if (HAS_ROW)
            find_factors(min(own, count - 1), own < count);
        [[dont_unroll]] for (int entry = 0; first == 0 && entry < mine.replay; entry++)
            replay(entry);
        barrier();
        advance_chunk(mine, first, count);
        barrier();
        if (HAS_ROW)
            write_answers(first, min(own, count - 1), own < count);
    }
}
