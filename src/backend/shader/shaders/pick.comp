#version 450
// builds: plain subgroups
/* The best candidates of each part of a row: of logits, or of the candidates that an earlier dispatch left. Grid:
 * (part, row). A part with too few fills up with an id of -1.
 * Each thread's best gives a bar that at least `count` reach, and few others. If too many do, those that fitted give a
 * higher bar. */
#include "common.glsl"
#include "rows_args.h"

ARGS(pick_args);
CONSTANT(0, MERGES);
READS(0, uint, from);
WRITES(1, uvec2, best);

const int CAPACITY = 512;
const int BATCH = 16; /* keys that a thread loads at once */
const uint SIGN = 0x80000000u, INFINITE = 0x7f800000u;

/* A key is the logit's rank among floats and the complement of its id. Larger is better, and none is (0, 0). */
shared uvec2 keys[CAPACITY];
shared uvec2 bar;
shared int found;

uvec2 key_at(int column, int end)
{
    int at = GROUP.y * args.pitch + min(column, end - 1);
    uint id = uint(column), bits = from[MERGES != 0 ? 2 * at + 1 : at];
    if (MERGES != 0)
        id = from[2 * at];
    uint size = bits & ~SIGN;
    uint order = size > INFINITE ? ~0u : bits >= SIGN ? SIGN - size : SIGN + size;
    return id == ~0u || column >= end ? uvec2(0) : uvec2(order, ~id);
}

uvec2 candidate_of(uvec2 key)
{
    return uvec2(~key.y, key.x >= SIGN ? key.x - SIGN : SIGN | (SIGN - key.x));
}

bool beats(uvec2 a, uvec2 b)
{
    return a.x > b.x || (a.x == b.x && a.y > b.y);
}

int rank_of(uvec2 key, int count)
{
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank += int(beats(keys[i], key));
    return rank;
}

void keep_from_bar(int first, int end)
{
    uvec2 batch[BATCH];
    [[unroll]] for (int n = 0; n < BATCH; n++)
        batch[n] = key_at(first + n * THREADS, end);
    [[unroll]] for (int n = 0; n < BATCH; n++) {
        if (batch[n].x == 0u || beats(bar, batch[n]))
            continue;
        int at = atomicAdd(found, 1);
        if (at < CAPACITY)
            keys[at] = batch[n];
    }
}

void main()
{
    int first = GROUP.x * args.part, end = min(first + args.part, args.width), count = THREADS;
    uvec2 own = uvec2(0);
    for (int i = first + THREAD; i < end; i += BATCH * THREADS) {
        [[unroll]] for (int n = 0; n < BATCH; n++) {
            uvec2 key = key_at(i + n * THREADS, end);
            own = beats(key, own) ? key : own;
        }
    }
    int out_at = (GROUP.y * divide_up(args.width, args.part) + GROUP.x) * args.count;
    if (args.count == 1) {
        uint order = team_max(own.x, THREADS);
        uint first_id = team_max(own.x == order ? own.y : 0u, THREADS);
        if (THREAD == 0)
            best[out_at] = candidate_of(uvec2(order, first_id));
        return;
    }
    keys[THREAD] = own;
    if (THREAD == 0)
        bar = uvec2(0);
    barrier();
    for (bool is_full = true; is_full; count = min(count, CAPACITY)) {
        for (int i = THREAD; i < count; i += THREADS)
            if (keys[i].x != 0u && rank_of(keys[i], count) == args.count - 1)
                bar = keys[i];
        if (THREAD == 0)
            found = 0;
        barrier();
        for (int i = first + THREAD; i < end; i += BATCH * THREADS)
            keep_from_bar(i, end);
        barrier();
        count = found;
        is_full = count > CAPACITY;
        barrier();
    }
    for (int i = THREAD; i < count; i += THREADS) {
        int rank = rank_of(keys[i], count);
        if (keys[i].x != 0u && rank < args.count)
            best[out_at + rank] = candidate_of(keys[i]);
    }
    for (int i = count + THREAD; i < args.count; i += THREADS)
        best[out_at + i] = uvec2(~0u, 0u);
}
