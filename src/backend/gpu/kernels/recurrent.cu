/* The gated delta rule and the short convolution.
 *
 * A head's state stays in registers while a block walks through a span. In decoding one block has the whole head,
 * and loads it, replays the accepted rows and writes it back while the kernel before it is still running. For more rows
 * a block has one slice of the columns, which evolve independently, and a second kernel norms the heads.
 *
 * The instances with KDA have the step's options, and a decay for each line, which is applied before the state is read.
 */
#include "backend/gpu/kernels/curves.cuh"
#include "backend/gpu/kernels/kda_args.h"

struct span_place {
    span rows;
    int sequence, index;

    MEMBER span_place(const conv_args &a, int number)
        : rows(a.spans[number]), sequence(a.rows[rows.first].sequence), index(a.rows[rows.first].index)
    {
    }

    MEMBER float *ring(const conv_args &a, int n, int channel) const
    {
        return a.ring + ((size_t)sequence * RING_SLOTS + (unsigned)(index + n) % RING_SLOTS) * a.channels + channel;
    }

    /* Whether a later run may still need row n's input. */
    MEMBER bool remembers(const conv_args &a, int n) const
    {
        return n >= rows.count - MAX_TENTATIVE - (a.tap_count - 1);
    }
};

/* One channel of a causal convolution. Both arrays end with the newest. */
template <int TAPS>
struct convolution {
    float taps[TAPS], recent[TAPS];

    MEMBER void begin(const conv_args &a, const span_place &s, int channel)
    {
#pragma unroll
        for (int age = 0; age < TAPS; age++) {
            float tap = a.taps[(channel + 1) * a.tap_count - 1 - min(age, a.tap_count - 1)];
            float input = age + 1 < TAPS ? *s.ring(a, -1 - age, channel) : 0;
            taps[TAPS - 1 - age] = age < a.tap_count ? tap : 0;
            recent[TAPS - 1 - age] = age + 1 < a.tap_count && age < s.index ? input : 0;
        }
    }

    MEMBER float next(float input)
    {
        float sum = 0;
#pragma unroll
        for (int n = 0; n < TAPS; n++) {
            recent[n] = n + 1 < TAPS ? recent[n + 1] : input;
            sum = fmaf(taps[n], recent[n], sum);
        }
        return sum;
    }
};

/* Grid: (runs of ROW_THREADS channels, span). */
DEVICE void short_conv(const conv_args &a)
{
    int channel = min((int)(blockIdx.x * ROW_THREADS + threadIdx.x), a.channels - 1);
    span_place s(a, (int)blockIdx.y);
    convolution<MAX_TAPS> conv;
    conv.begin(a, s, channel);
    start_next_then_await(a.stamp);
    if ((int)(blockIdx.x * ROW_THREADS + threadIdx.x) >= a.channels)
        return;
#pragma unroll 1
    for (int first = 0; first < s.rows.count; first += 8) {
        float products[8], gates[8];
#pragma unroll
        for (int n = 0; n < 8; n++) {
            const float *in = row_of(a.in, s.rows.first + min(first + n, s.rows.count - 1)) + channel;
            products[n] = in[0] * in[2 * a.channels], gates[n] = in[a.channels];
        }
#pragma unroll
        for (int n = 0; n < 8; n++) {
            if (first + n >= s.rows.count)
                break;
            store(a.out, s.rows.first + first + n, channel, gates[n] * conv.next(products[n]));
            if (s.remembers(a, first + n))
                *s.ring(a, first + n, channel) = products[n];
        }
    }
}

constexpr int KEY_LANES = 8, LANE_QUADS = DELTA_SIZE / KEY_LANES / 4, SLICES = DELTA_SIZE / DELTA_SLICE;
constexpr int DELTA_TAPS = 4;

constexpr int WARP_COLUMNS = WARP / KEY_LANES;

/* Neighbouring lanes have the same keys, so that their loads from shared memory are merged. */
DEVICE int key_lane()
{
    return lane_index() / WARP_COLUMNS;
}

DEVICE int column_in_slice()
{
    return warp_index() * WARP_COLUMNS + lane_index() % WARP_COLUMNS;
}

/* Eight lanes share a column, four keys at a time; a thread has one column in each of COLUMNS slices.
 * Keys and columns past the head's size are zeros. */
template <int COLUMNS>
struct delta_state {
    float4 cells[COLUMNS][LANE_QUADS];

    static MEMBER int key_of(int quad)
    {
        return (quad * KEY_LANES + key_lane()) * 4;
    }

    static MEMBER int column_of(int c)
    {
        return ((int)blockIdx.z + c) * DELTA_SLICE + column_in_slice();
    }

    template <typename Visit>
    MEMBER void each_quad(const delta_args &a, float *head, Visit visit)
    {
#pragma unroll
        for (int n = 0; n < COLUMNS * LANE_QUADS; n++) {
            int column = column_of(n / LANE_QUADS), key = key_of(n % LANE_QUADS);
            if (column < a.value_size && key < a.key_size)
                visit(cells[n / LANE_QUADS][n % LANE_QUADS], (float4 *)(head + column * a.key_size + key));
        }
    }

    MEMBER void fade(float decay)
    {
#pragma unroll
        for (int n = 0; n < COLUMNS * LANE_QUADS; n++) {
            float4 &s = cells[n / LANE_QUADS][n % LANE_QUADS];
            s = multiply(s, decay);
        }
    }

    /* This lane's part of a query or a key. */
    struct part {
        float4 quads[LANE_QUADS];

        MEMBER explicit part(const float *vector)
        {
#pragma unroll
            for (int quad = 0; quad < LANE_QUADS; quad++)
                quads[quad] = *(const float4 *)(vector + key_of(quad));
        }
    };

    MEMBER void fade(const kda_decays &decays)
    {
        part own(decays.lines);
#pragma unroll
        for (int n = 0; n < COLUMNS * LANE_QUADS; n++) {
            float4 &s = cells[n / LANE_QUADS][n % LANE_QUADS];
            s = multiply(s, own.quads[n % LANE_QUADS]);
        }
    }

    MEMBER float read(const part &vector, int c) const
    {
        float sums[2] = {};
#pragma unroll
        for (int quad = 0; quad < LANE_QUADS; quad++)
            sums[quad % 2] = dot(cells[c][quad], vector.quads[quad], sums[quad % 2]);
        return sums[0] + sums[1];
    }

    MEMBER void write(const part &key, const float (&change)[COLUMNS])
    {
#pragma unroll
        for (int n = 0; n < COLUMNS * LANE_QUADS; n++) {
            float4 &s = cells[n / LANE_QUADS][n % LANE_QUADS];
            s = multiply_add(key.quads[n % LANE_QUADS], change[n / LANE_QUADS], s);
        }
    }

    /* Row n of a chunk. Key and query both read the state as it was, so that their sums over lanes go together; the
     * query's overlap with the key then accounts for the write. The change replaces the value. With one column there
     * are registers to load the vectors of row `next` meanwhile. */
    template <bool FADED>
    MEMBER void step(delta_chunk &m, int n, int next, part &loaded_key, part &loaded_query)
    {
        part key = COLUMNS == 1 ? loaded_key : part(m.key[n]), query = COLUMNS == 1 ? loaded_query : part(m.query[n]);
        float4 scalars = *(const float4 *)m.scalars[n];
        float decay = FADED ? 1 : scalars.x, beta = scalars.y, overlap = scalars.z, change[COLUMNS];
        bool odd = key_lane() % 2;
        int column = column_in_slice();
        float sums[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            float by_key = read(key, c), by_query = read(query, c);
            change[c] = m.value[n][c * DELTA_SLICE + column];
            sums[c] = (odd ? by_query : by_key) + shuffle_xor(odd ? by_key : by_query, WARP_COLUMNS);
        }
        loaded_key = part(m.key[next]);
#pragma unroll
        for (int k = 0; k < 2 * COLUMNS; k++)
            sums[k % COLUMNS] += shuffle_xor(sums[k % COLUMNS], 2 * WARP_COLUMNS << k / COLUMNS);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            float other = shuffle_xor(sums[c] *= decay, WARP_COLUMNS);
            change[c] = beta * (change[c] - (odd ? other : sums[c]));
        }
        loaded_query = part(m.query[next]);
        if (key_lane() < 2) {
#pragma unroll
            for (int c = 0; c < COLUMNS; c++)
                (odd ? m.result : m.value)[n][c * DELTA_SLICE + column] =
                    odd ? fmaf(change[c], overlap, sums[c]) : change[c];
        }
        if (!FADED)
            fade(decay);
        write(key, change);
    }
};

/* The channels that a thread convolves: a query's or a key's, and for the first threads a value's too. */
struct delta_channels {
    int mixer, value; /* -1 for none */

    MEMBER delta_channels(const delta_args &a, int columns)
    {
        int i = thread_index() % DELTA_SIZE, head = (int)blockIdx.x;
        int column = (int)blockIdx.z * DELTA_SLICE + thread_index();
        mixer = i < a.key_size ? (thread_index() / DELTA_SIZE * a.key_heads + head % a.key_heads) * a.key_size + i : -1;
        value = thread_index() < columns && column < a.value_size
                    ? 2 * a.key_heads * a.key_size + head * a.value_size + column
                    : -1;
    }
};

/* Some rows of a thread's two channels. */
template <int ROWS>
struct delta_inputs {
    float mixer[ROWS], value[ROWS];

    MEMBER void load(const conv_args &a, const span_place &s, const delta_channels &channels, int first)
    {
#pragma unroll
        for (int n = 0; n < ROWS; n++) {
            const float *in = row_of(a.in, s.rows.first + min(first + n, s.rows.count - 1));
            mixer[n] = in[max(channels.mixer, 0)], value[n] = in[max(channels.value, 0)];
        }
    }
};

/* A warp for each row of the chunk. */
DEVICE void normalize_chunk(const delta_args &a, delta_chunk &m, int count)
{
#pragma unroll 1
    for (int n = warp_index(); n < count; n += DELTA_THREADS / WARP) {
        float4 &query = ((float4 *)m.query[n])[lane_index()], &key = ((float4 *)m.key[n])[lane_index()];
        float query_factor = fast_rsqrt((lanes_sum(dot(query, query, 0)) + 1e-6f) * (float)a.key_size);
        float key_factor = fast_rsqrt(lanes_sum(dot(key, key, 0)) + 1e-6f), overlap = lanes_sum(dot(query, key, 0));
        query = multiply(query, query_factor), key = multiply(key, key_factor);
        if (lane_index() == 0)
            m.scalars[n][2] = overlap * query_factor * key_factor;
    }
}

/* A warp norms and gates one head of one row. Lane l has values 4l to 4l + 3. */
struct head_finisher {
    int i;
    float4 gain, gate;

    MEMBER explicit head_finisher(const delta_args &a) : i(min(4 * lane_index(), a.value_size - 4))
    {
        gain = a.norm.gain ? *(const float4 *)(a.norm.gain + i) : float4{1, 1, 1, 1};
    }

    MEMBER void load_gate(const delta_args &a, int row, int head)
    {
        const float *at = row_of(a.gate, row) + head * a.value_size + i;
        gate = {at[0], at[1], at[2], at[3]};
    }

    MEMBER void finish(const delta_args &a, int row, int head, const float *raw, bool by_sigmoid) const
    {
        bool mine = 4 * lane_index() < a.value_size;
        float4 y = *(const float4 *)(raw + i), gates = {silu(gate.x), silu(gate.y), silu(gate.z), silu(gate.w)};
        if (by_sigmoid)
            gates = {sigmoid(gate.x), sigmoid(gate.y), sigmoid(gate.z), sigmoid(gate.w)};
        float factor = a.norm.epsilon != 0 ? norm_factor(lanes_sum(mine ? dot(y, y, 0) : 0), a.norm) : 1;
        if (mine)
            store_four(a.conv.out, row, head * a.value_size + i, multiply(multiply(y, multiply(gain, gates)), factor));
    }
};

/* The chunk's rows from `first` on, as entries from `log` on. A warp takes a slice of a row. */
template <int COLUMNS>
DEVICE void log_rows(const delta_chunk &m, int first, int count, delta_record *log)
{
#pragma unroll 1
    for (int item = DELTA_THREADS / WARP - 1 - warp_index(); item < (count - first) * COLUMNS;
         item += DELTA_THREADS / WARP) {
        int n = first + item / COLUMNS, c = item % COLUMNS;
        delta_record &entry = log[item / COLUMNS * SLICES + c];
        ((float4 *)entry.key)[lane_index()] = ((const float4 *)m.key[n])[lane_index()];
        entry.change[lane_index()] = m.value[n][c * DELTA_SLICE + lane_index()];
        if (lane_index() == 0)
            entry.decay = m.scalars[n][0];
    }
}

/* A thread works out one line's decay for every other row of a chunk. It loads the first EARLY of them ahead. */
template <int EARLY>
struct line_decays {
    static constexpr int STEP = DELTA_THREADS / DELTA_SIZE;
    int column;
    float rate, bias, alphas[EARLY];

    MEMBER void begin(const kda_args &k, int head)
    {
        column = k.by_line ? head * k.rule.key_size + min(thread_index() % DELTA_SIZE, k.rule.key_size - 1) : head;
        rate = k.rule.decay[head], bias = k.rule.alpha_bias ? k.rule.alpha_bias[column] : 0;
    }

    MEMBER void load(const kda_args &k, int first_row, int count)
    {
#pragma unroll
        for (int n = 0; n < EARLY; n++)
            alphas[n] =
                row_of(k.rule.alpha, first_row + min(thread_index() / DELTA_SIZE + n * STEP, count - 1))[column];
    }

    MEMBER void put(const kda_args &k, int first_row, int count, kda_decays *to) const
    {
        auto put_one = [&](int n, float alpha) {
            float x = alpha + bias;
            float exponent = k.decay_floor != 0 ? k.decay_floor * sigmoid(-rate * x) : rate * softplus(x);
            to[n].lines[thread_index() % DELTA_SIZE] = fast_exp2(exponent * LOG2_E);
        };
#pragma unroll
        for (int n = 0; n < EARLY; n++)
            put_one(thread_index() / DELTA_SIZE + n * STEP, alphas[n]);
#pragma unroll 1
        for (int n = thread_index() / DELTA_SIZE + EARLY * STEP; n < count; n += STEP)
            put_one(n, row_of(k.rule.alpha, first_row + n)[column]);
    }
};

/* As log_rows. */
template <int COLUMNS>
DEVICE void log_decays(const kda_decays *decays, int first, int count, kda_decays *log)
{
#pragma unroll 1
    for (int item = warp_index(); item < (count - first) * COLUMNS; item += DELTA_THREADS / WARP)
        ((float4 *)log[item / COLUMNS * SLICES + item % COLUMNS].lines)[lane_index()] =
            ((const float4 *)decays[first + item / COLUMNS].lines)[lane_index()];
}

/* Grid: (head, span, slice or 1). `options` is only for KDA. */
template <int COLUMNS, bool KDA = false>
DEVICE void delta(const delta_args &a, const kda_args *options = NULL)
{
    constexpr bool WHOLE = COLUMNS == SLICES;

    delta_chunk &m = *(delta_chunk *)shared_memory();
    int me = thread_index(), head = (int)blockIdx.x, within = column_in_slice();
    span_place s(a.conv, (int)blockIdx.y);
    size_t head_number = (size_t)s.sequence * a.heads + head;
    float *stored = a.state + head_number * a.key_size * a.value_size;
    delta_record *log = a.log + head_number * MAX_TENTATIVE * SLICES + blockIdx.z;

    delta_state<COLUMNS> state = {};
    if (s.index > 0)
        state.each_quad(a, stored, [](float4 &cell, float4 *at) { cell = *at; });
    delta_channels channels(a, COLUMNS * DELTA_SLICE);
    convolution<DELTA_TAPS> mixer, value;
    mixer.begin(a.conv, s, max(channels.mixer, 0));
    value.begin(a.conv, s, max(channels.value, 0));
    float decay = a.decay[head], alpha_bias = a.alpha_bias ? a.alpha_bias[head] : 0;
    head_finisher finisher(a);
    kda_decays *decays = ((kda_chunk *)shared_memory())->decays;
    auto decay_log = [&](int n) {
        return options->log + ((s.sequence * a.heads + head) * MAX_TENTATIVE + n) * SLICES + blockIdx.z;
    };
    line_decays<WHOLE ? 1 : DELTA_CHUNK / 2> line;
    if constexpr (KDA)
        line.begin(*options, head);
#pragma unroll 1
    for (int n = 0; n < s.rows.replay; n++) {
        const delta_record *entry = log + n * SLICES;
        float change[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            change[c] = entry[c].change[within];
        if constexpr (KDA)
            state.fade(*decay_log(n));
        else
            state.fade(entry->decay);
        state.write(typename delta_state<COLUMNS>::part(entry->key), change);
    }
    int settled = s.rows.count - s.rows.tentative;
    auto save = [&] { state.each_quad(a, stored, [](float4 &cell, float4 *at) { *at = cell; }); };
    if (settled == 0)
        save();
    await_inputs(a.conv.stamp);

    constexpr int AHEAD = WHOLE ? 1 : DELTA_CHUNK / 2; /* rows whose inputs are loaded while earlier ones are used */
    delta_inputs<AHEAD> inputs;
    inputs.load(a.conv, s, channels, 0);
#pragma unroll 1
    for (int first = 0; first < s.rows.count; first += DELTA_CHUNK) {
        int count = min((int)DELTA_CHUNK, s.rows.count - first), first_row = s.rows.first + first;
        int scalar_row = min(lane_index(), count - 1);
        float alpha = row_of(a.alpha, first_row + scalar_row)[head],
              beta = row_of(a.beta, first_row + scalar_row)[head];
        if constexpr (KDA)
            line.load(*options, first_row, count);
        if (WHOLE)
            finisher.load_gate(a, first_row + min(warp_index(), count - 1), head);
#pragma unroll 1
        for (int start = 0; start < count; start += AHEAD) {
            delta_inputs<AHEAD> now = inputs;
            if (first + start + AHEAD < s.rows.count)
                inputs.load(a.conv, s, channels, first + start + AHEAD);
#pragma unroll
            for (int n = 0; n < AHEAD; n++) {
                float mixed = silu(mixer.next(now.mixer[n]));
                (me < DELTA_SIZE ? m.query : m.key)[start + n][me % DELTA_SIZE] = channels.mixer >= 0 ? mixed : 0;
            }
            if (me < COLUMNS * DELTA_SLICE) {
#pragma unroll
                for (int n = 0; n < AHEAD; n++)
                    m.value[start + n][me] = channels.value >= 0 ? silu(value.next(now.value[n])) : 0;
            }
            if (WHOLE && channels.mixer >= 0 && head < a.key_heads)
                *s.ring(a.conv, start, channels.mixer) = now.mixer[0];
            if (WHOLE && channels.value >= 0)
                *s.ring(a.conv, start, channels.value) = now.value[0];
        }
        if (me >= DELTA_THREADS - WARP && lane_index() < count)
            *(float2 *)m.scalars[scalar_row] = {KDA ? 1 : fast_exp2(decay * LOG2_E * softplus(alpha + alpha_bias)),
                                                sigmoid(beta)};
        if constexpr (KDA)
            line.put(*options, first_row, count, decays);
        sync_block();
        normalize_chunk(a, m, count);
        sync_block();

        int settling = max(0, min(count, settled - first));
        typename delta_state<COLUMNS>::part key(m.key[0]), query(m.query[0]);
#pragma unroll 1
        for (int n = 0; n < count; n++) {
            if constexpr (KDA)
                state.fade(decays[n]);
            state.template step<KDA>(m, n, min(n + 1, count - 1), key, query);
            if (n + 1 == settled - first && s.rows.tentative)
                save();
        }
        sync_block();
#pragma unroll 1
        for (int n = warp_index(); n < count; n += DELTA_THREADS / WARP) {
            int column = (int)blockIdx.z * DELTA_SLICE + lane_index();
            if (WHOLE && n != warp_index())
                finisher.load_gate(a, first_row + n, head);
            if (WHOLE)
                finisher.finish(a, first_row + n, head, m.result[n], KDA && options->sigmoid_gate);
            else if (column < a.value_size)
                a.raw[((size_t)(first_row + n) * a.heads + head) * a.value_size + column] = m.result[n][lane_index()];
        }
        log_rows<COLUMNS>(m, settling, count, log + (first + settling - settled) * SLICES);
        if constexpr (KDA)
            log_decays<COLUMNS>(decays, settling, count, decay_log(first + settling - settled));
        if (WHOLE)
            break;
        sync_block();
    }
    if (!s.rows.tentative)
        save();
}

/* After a scan. Grid: (row, heads, a warp for each). It also fills the ring, which the scan's blocks were all still
 * reading. */
DEVICE void delta_finish(const delta_args &a, bool sigmoid_gate = false)
{
    constexpr int AT_ONCE = 8;
    int row = (int)blockIdx.x, head = (int)blockIdx.y * (ROW_THREADS / WARP) + warp_index(), number = 0;
    while (number + 1 < a.span_count && a.conv.spans[number + 1].first <= row)
        number++;
    span_place s(a.conv, number);
    head_finisher finisher(a);
    finisher.load_gate(a, row, min(head, a.heads - 1));
    await_inputs(a.conv.stamp);
    if (head < a.heads)
        finisher.finish(a, row, head, a.raw + ((size_t)row * a.heads + head) * a.value_size, sigmoid_gate);
    if (!s.remembers(a.conv, row - s.rows.first))
        return;
#pragma unroll 1
    for (int first = (int)blockIdx.y * AT_ONCE * ROW_THREADS + thread_index(); first < a.conv.channels;
         first += (int)gridDim.y * AT_ONCE * ROW_THREADS) {
        float inputs[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            inputs[n] = row_of(a.conv.in, row)[min(first + n * ROW_THREADS, a.conv.channels - 1)];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            if (first + n * ROW_THREADS < a.conv.channels)
                *s.ring(a.conv, row - s.rows.first, first + n * ROW_THREADS) = inputs[n];
    }
}

template <int COLUMNS>
DEVICE void kda(const kda_args &k)
{
    delta<COLUMNS, true>(k.rule, &k);
}

DEVICE void kda_finish(const kda_args &k)
{
    delta_finish(k.rule, k.sigmoid_gate);
}

KERNEL(short_conv, conv_args, ROW_THREADS, 1, short_conv)
KERNEL(delta, delta_args, DELTA_THREADS, 2, delta<SLICES>)
KERNEL(delta_scan, delta_args, DELTA_THREADS, 2, delta<1>)
KERNEL(delta_finish, delta_args, ROW_THREADS, 1, delta_finish)
KERNEL(kda, kda_args, DELTA_THREADS, 2, kda<SLICES>)
KERNEL(kda_scan, kda_args, DELTA_THREADS, 2, kda<1>)
KERNEL(kda_finish, kda_args, ROW_THREADS, 1, kda_finish)
