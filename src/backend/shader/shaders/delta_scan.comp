#version 450
// builds: plain subgroups
/* The recurrence over long spans, of rows from delta_prepare. A workgroup has one slice of a head's values, which
 * evolve independently. Each chunk is loaded while the one before it is used. */
#include "delta.glsl"
#include "delta_state.glsl"

READS(4, vec4, prepared);

const int LOADS = (CHUNK * LINE_QUADS + THREADS - 1) / THREADS;

int columns[LOADS]; /* of each load in a prepared row, in quads; -1 for padding */
vec4 coming[LOADS];

int column_at(int place)
{
    int keys = args.key_heads * KEY_SIZE, value = GROUP.z * VALUES + place - 2 * KEYS;
    if (BY_LINE != 0 && place >= DECAYS)
        return place - DECAYS < KEY_SIZE ? prepared_decays_at(HEAD) + place - DECAYS : -1;
    if (place >= CHANNELS)
        return args.channels + HEAD * DELTA_FACTORS + place - CHANNELS;
    if (place >= 2 * KEYS)
        return value < VALUE_SIZE ? 2 * keys + HEAD * VALUE_SIZE + value : -1;
    return place % KEYS < KEY_SIZE ? place / KEYS * keys + key_head_of(HEAD) * KEY_SIZE + place % KEYS : -1;
}

void load_chunk(span mine, int first)
{
    [[unroll]] for (int load = 0; load < LOADS; load++) {
        int row_number = mine.first + min(first + (load * THREADS + THREAD) / LINE_QUADS, mine.count - 1);
        coming[load] = prepared[row_number * (args.prepared_pitch >> 2) + max(columns[load], 0)];
    }
}

void main()
{
    span mine = UNIFORM(spans[GROUP.y]);
    [[unroll]] for (int load = 0; load < LOADS; load++)
        columns[load] = column_at((load * THREADS + THREAD) % LINE_QUADS * 4) >> 2;
    load_chunk(mine, 0);
    load_state(rows[mine.first]);
    [[dont_unroll]] for (int entry = 0; entry < mine.replay; entry++)
        replay(entry);
    for (int first = 0; first < mine.count; first += CHUNK) {
        int count = min(CHUNK, mine.count - first);
        [[unroll]] for (int load = 0; load < LOADS; load++)
            if (load * THREADS + THREAD < CHUNK * LINE_QUADS)
                mixed[load * THREADS + THREAD] = columns[load] >= 0 ? coming[load] : vec4(0.0);
        load_chunk(mine, first + CHUNK);
        barrier();
        if (first + CHUNK < mine.count - mine.tentative) { /* without branches, the rows overlap */
            [[dont_unroll]] for (int n = 0; n < CHUNK; n += 4)
                [[unroll]] for (int i = 0; i < 4; i++)
                    advance(n + i, -1);
        } else {
            advance_chunk(mine, first, count);
        }
        barrier();
        for (int i = THREAD; i < count * VALUES; i += THREADS) {
            int value = GROUP.z * VALUES + (i & VALUES - 1);
            if (value < VALUE_SIZE)
                result[result_at(mine.first + first + int(uint(i) / VALUES), HEAD) + value] = answers[i];
        }
    }
}
