#version 450
// builds: plain subgroups
/* Queries go to `queries` as f16, and keys and values to the cache. Grid: (head of q, then of k, then of v; row). */
#define STORES_CELLS
#include "common.glsl"

#include "heads.glsl"

#include "pages.glsl"

WRITES(SLOT_RESULT, uint, queries);

shared float room[LONGEST];

CONSTANT(CONSTANT_AXES, HAS_AXES);
READS(SLOT_AXES, float, axes);

int shift_of(int pair)
{
    if (HAS_AXES == 0)
        return 0;
    return axes[pair] == 1.0 ? rows[GROUP.y].first_shift : axes[pair] == 2.0 ? rows[GROUP.y].second_shift : 0;
}

#define SHIFT_OF shift_of
#include "store.glsl"

void main()
{
    row mine = rows[GROUP.y];
    int kind = GROUP.x < args.heads ? OF_Q : GROUP.x < args.heads + args.cache_heads ? OF_K : OF_V;
    int head = kind == OF_Q ? GROUP.x : GROUP.x - args.heads - (kind == OF_V ? args.cache_heads : 0);
    load_line(kind, GROUP.y, head);
    int page = kind == OF_Q ? 0 : pages[mine.sequence * args.table_length + mine.index / PAGE_CELLS];
    make_line(0, kind, mine.position);
    if (kind != OF_Q)
        store_line(0, kind, page, head, mine.index);
    [[dont_unroll]] for (int pair = THREAD; kind == OF_Q && pair < KEY_SIZE / 2; pair += THREADS)
        queries[(GROUP.y * args.heads + head) * (KEY_SIZE / 2) + pair] = short_pair(0, F16, pair);
}
