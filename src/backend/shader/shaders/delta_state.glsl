/* A workgroup's VALUES of a head's state, which stay in registers while it walks through a span, CHUNK rows at a time.
 * Grid: (head, span, slice). Eight threads share a value's line, four keys at a time; a thread has COLUMNS values.
 *
 * After a sequence's states comes its log: for each head, tentative row and slice, a record of the key, the slice's
 * changes, the decay and any decays by line. Each slice has its own key since one may be logging while another still
 * replays. */

CONSTANT(3, COLUMNS); /* at most 4 */
CONSTANT(4, CHUNK);

WRITES_BANKS(float, numbers);
WRITES_BANKS(vec4, quads);

const int TEAMS = THREADS / 8, VALUES = TEAMS * COLUMNS;
const int SLICES = (VALUE_SIZE + DELTA_SLICE - 1) / DELTA_SLICE;
const int LOGGED_DECAYS = KEYS + DELTA_SLICE + 4, RECORD = LOGGED_DECAYS + BY_LINE * KEYS;
const int OWN_SLICES = VALUES >= VALUE_SIZE ? SLICES : VALUES / DELTA_SLICE;

/* For each row of the chunk: its query, its key, the values, the factors and any decays by line. recurrent.c counts
 * these bytes. */
const int CHANNELS = 2 * KEYS + VALUES, DECAYS = CHANNELS + DELTA_FACTORS, LINE_QUADS = (DECAYS + BY_LINE * KEYS) / 4;
shared vec4 mixed[CHUNK * LINE_QUADS];
shared float answers[CHUNK * VALUES];

#define HEAD GROUP.x
#define TEAM (THREAD >> 3)
#define MIXED(n, place) mixed[(n) * LINE_QUADS + ((place) >> 2)][(place) & 3]

int bank, unit;
vec4 state[COLUMNS * QUADS];

int key_of(int quad)
{
    return quad * 32 + (THREAD & 7) * 4;
}

int value_of(int column)
{
    return (VALUES >= VALUE_SIZE ? 0 : GROUP.z * VALUES) + column * TEAMS + TEAM;
}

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
    int first = unit + (HEAD * VALUE_SIZE + value_of(0)) * KEY_SIZE + key_of(0) >> 2;
    return first + n / QUADS * TEAMS * KEY_SIZE / 4 + n % QUADS * 8;
}

void load_state(row start)
{
    bank = int(uint(start.sequence) / uint(args.states_per_bank));
    unit = (start.sequence - bank * args.states_per_bank) * args.state_size;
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

void decay_lines(int quad, vec4 decays)
{
    [[unroll]] for (int column = 0; column < COLUMNS; column++) {
        precise vec4 next = state[column * QUADS + quad] * decays;
        state[column * QUADS + quad] = next;
    }
}

vec4 line_decays(int n, int quad)
{
    return mixed[n * LINE_QUADS + (THREAD & 7) + DECAYS / 4 + quad * 8];
}

int record_at(int entry, int slice)
{
    return unit + args.heads * VALUE_SIZE * KEY_SIZE + ((HEAD * MAX_TENTATIVE + entry) * SLICES + slice) * RECORD;
}

int change_at(int entry, int column)
{
    return record_at(entry, int(uint(value_of(column)) / DELTA_SLICE)) + KEYS + (value_of(column) & DELTA_SLICE - 1);
}

void replay(int entry)
{
    int at = record_at(entry, GROUP.z);
    vec4 key[QUADS], changes = vec4(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++)
        key[quad] = quads[bank].at[(at + key_of(0) >> 2) + quad * 8];
    [[unroll]] for (int column = 0; column < COLUMNS; column++)
        if (has_value(column))
            changes[column] = numbers[bank].at[change_at(entry, column)];
    [[unroll]] for (int quad = 0; quad < BY_LINE * QUADS; quad++)
        decay_lines(quad, quads[bank].at[(at + LOGGED_DECAYS + key_of(0) >> 2) + quad * 8]);
    update(numbers[bank].at[at + KEYS + DELTA_SLICE], key, changes);
}

void log_row(int n, int entry, float decay, vec4 key[QUADS], vec4 changes)
{
    if (TEAM < OWN_SLICES) {
        int at = record_at(entry, GROUP.z + TEAM);
        [[unroll]] for (int quad = 0; quad < QUADS; quad++)
            quads[bank].at[(at + key_of(0) >> 2) + quad * 8] = key[quad];
        [[unroll]] for (int quad = 0; quad < BY_LINE * QUADS; quad++)
            quads[bank].at[(at + LOGGED_DECAYS + key_of(0) >> 2) + quad * 8] = line_decays(n, quad);
        if ((THREAD & 7) == 0)
            numbers[bank].at[at + KEYS + DELTA_SLICE] = decay;
    }
    [[unroll]] for (int column = 0; column < COLUMNS; column++)
        if ((THREAD & 7) == 0 && has_value(column))
            numbers[bank].at[change_at(entry, column)] = changes[column];
}

float read_state(int column, vec4 vector[QUADS])
{
    precise vec2 sums = vec2(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++) {
        vec4 cells = state[column * QUADS + quad];
        sums = fma(cells.zw, vector[quad].zw, fma(cells.xy, vector[quad].xy, sums));
    }
    precise float sum = sums.x + sums.y;
    return sum;
}

/* Key and query both read the state as it was, so that their sums over threads go together; the query's overlap with
 * the key then accounts for the write. `entry` is negative for a row that is not logged. */
void advance(int n, int entry)
{
    vec4 key[QUADS], query[QUADS], factors = mixed[n * LINE_QUADS + CHANNELS / 4], changes = vec4(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++) {
        query[quad] = mixed[n * LINE_QUADS + (THREAD & 7) + quad * 8];
        key[quad] = mixed[n * LINE_QUADS + (THREAD & 7) + KEYS / 4 + quad * 8];
    }
    [[unroll]] for (int quad = 0; quad < BY_LINE * QUADS; quad++)
        decay_lines(quad, line_decays(n, quad));
    float answer = 0.0, strength = MIXED(n, CHANNELS + STRENGTH);
    [[unroll]] for (int c = 0; c < COLUMNS; c++) {
        float value = MIXED(n, 2 * KEYS + c * TEAMS + TEAM);
        precise vec2 read = vec2(team_sum(read_state(c, key), 8), team_sum(read_state(c, query), 8)) * factors[DECAY];
        precise float change = fma(-read.x, factors[KEY_SCALE], value) * (strength * factors[KEY_SCALE]);
        precise float own = fma(change, factors[OVERLAP], read.y) * factors[QUERY_SCALE];
        answer = (THREAD & 7) == c ? own : answer;
        changes[c] = change;
    }
    if ((THREAD & 7) < COLUMNS)
        answers[n * VALUES + (THREAD & 7) * TEAMS + TEAM] = answer;
    update(factors[DECAY], key, changes);
    if (entry >= 0)
        log_row(n, entry, factors[DECAY], key, changes);
}

/* Rows [first, first + count) of the span. The state is saved once it has all the rows that are not tentative. */
void advance_chunk(span mine, int first, int count)
{
    int settled = mine.count - mine.tentative;
    [[dont_unroll]] for (int n = 0;; n++) {
        if (first + n == settled)
            save_state();
        if (n == count)
            break;
        advance(n, first + n - settled);
    }
}
