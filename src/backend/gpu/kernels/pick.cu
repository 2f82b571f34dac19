/* The best logits of each row, so that a few candidates cross to the host and not a whole vocabulary. */
#include "backend/gpu/kernels/common.cuh"

/* Larger is better, and no two are equal. */
DEVICE uint64_t pick_key(const float *logits, int id)
{
    return (uint64_t)sortable(logits[id]) << 32 | ~(uint32_t)id;
}

DEVICE uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

DEVICE uint64_t warp_best(uint64_t key)
{
    uint32_t high = warp_max((uint32_t)(key >> 32));
    return (uint64_t)high << 32 | warp_max(key >> 32 == high ? (uint32_t)key : 0);
}

DEVICE int run_count(const pick_args &a)
{
    return (a.width + PICK_RUN - 1) / PICK_RUN;
}

/* Grid: (runs, a warp for each; row). */
DEVICE void peaks(const pick_args &a)
{
    await_inputs(a.stamp);
    int run = (int)blockIdx.x * (ROW_THREADS / WARP) + warp_index(), row = (int)blockIdx.y;
    if (run >= run_count(a))
        return;
    uint64_t best = 0;
#pragma unroll
    for (int n = 0; n < PICK_RUN / WARP; n++)
        best =
            larger(best, pick_key(row_of(a.logits, row), min(run * PICK_RUN + n * WARP + lane_index(), a.width - 1)));
    best = warp_best(best);
    if (lane_index() == 0)
        a.peaks[row * run_count(a) + run] = best;
}

DEVICE int rank_among(const uint64_t *keys, int count, uint64_t key)
{
    int rank = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++)
        rank += keys[i] > key;
    return rank;
}

struct pick_memory {
    uint64_t keys[PICK_CAPACITY], bar;
    int found;
};

/* Raises the bar to the count-th largest of the keys, if there are that many. */
DEVICE void raise_bar(pick_memory &m, int keys, int count)
{
    sync_block();
    for (int i = thread_index(); i < keys; i += ROW_THREADS)
        if (m.keys[i] && rank_among(m.keys, keys, m.keys[i]) == count - 1)
            m.bar = m.keys[i];
    if (thread_index() == 0)
        m.found = 0;
    sync_block();
}

/* A block for each row. The peaks give a bar that at least `count` logits reach, and few others do. If too many do,
 * those that fitted give a higher bar. */
DEVICE void pick(const pick_args &a)
{
    pick_memory &m = *(pick_memory *)shared_memory();
    if (thread_index() == 0)
        m.bar = 0;
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, runs = run_count(a), keys = ROW_THREADS;
    const float *logits = row_of(a.logits, row);
    const uint64_t *row_peaks = a.peaks + row * runs;
    uint64_t best = 0;
#pragma unroll 4
    for (int run = thread_index(); run < runs; run += ROW_THREADS)
        best = larger(best, row_peaks[run]);
    if (a.count == 1) {
        keys = ROW_THREADS / WARP;
        best = warp_best(best);
        if (lane_index() == 0)
            m.keys[warp_index()] = best;
        sync_block();
    } else {
        m.keys[thread_index()] = best;
        do {
            raise_bar(m, min(keys, (int)PICK_CAPACITY), a.count);
            uint64_t bar = m.bar;
            for (int run = thread_index(); run < runs; run += ROW_THREADS) {
                if (row_peaks[run] < bar)
                    continue;
                int end = min((run + 1) * PICK_RUN, a.width);
                for (int first = run * PICK_RUN; first < end; first += 32) {
                    uint64_t batch[32];
#pragma unroll
                    for (int n = 0; n < 32; n++)
                        batch[n] = first + n < end ? pick_key(logits, first + n) : 0;
#pragma unroll
                    for (int n = 0; n < 32; n++) {
                        int at = batch[n] && batch[n] >= bar ? atomic_add(&m.found, 1) : PICK_CAPACITY;
                        if (at < PICK_CAPACITY)
                            m.keys[at] = batch[n];
                    }
                }
            }
            sync_block();
            keys = m.found;
        } while (keys > PICK_CAPACITY);
    }
    for (int i = thread_index(); i < keys; i += ROW_THREADS) {
        int rank = rank_among(m.keys, keys, m.keys[i]), id = (int)~(uint32_t)m.keys[i];
        if (m.keys[i] && rank < a.count)
            a.out[row * a.count + rank] = {id, logits[id]};
    }
}

KERNEL(peaks, pick_args, ROW_THREADS, 1, peaks)
KERNEL(pick, pick_args, ROW_THREADS, 1, pick)
