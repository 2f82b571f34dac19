#version 450
// builds: plain
/* Lists the cells that each row of a sparse_attend step sees. Grid: (run of entries, row).
 *
 * Those of the cache come first, and those of the summary start a new tile of PAGE_CELLS. The last cell of each fills
 * its tile. An entry has where the cell's page is in its bank, and then PAGE_CELLS * bank + cell. Before the entries
 * stand the ends of the cache's cells and of all. */
#define WITHOUT_TEAMS
#include "common.glsl"
#include "block_args.h"
#include "places.glsl"

ARGS(list_args);
READS(0, row, rows);
READS(1, int, pages);
READS(2, int, summary_pages);
READS(3, float, chosen);
WRITES(4, ivec2, listed);

int choice(int n)
{
    return int(chosen[GROUP.y * args.chosen_pitch + args.chosen_offset + n]);
}

void main()
{
    row own = rows[GROUP.y];
    int end = own.index + 1, stride = args.own.stride, summary_stride = args.summary.stride;
    int first = args.window > 0 ? max(0, end - args.window) : 0, in_blocks = 0;
    if (stride > 0) {
        first = end - end % stride;
        in_blocks = min(args.chosen_count * stride, first);
    }
    int own_cells = in_blocks + end - first, summary_start = (own_cells + PAGE_CELLS - 1) & -PAGE_CELLS;
    int blocks = summary_stride > 0 ? end / summary_stride : 0;
    if (args.chosen_count > 0)
        blocks = min(blocks, args.chosen_count);

    int n = GROUP.x * THREADS + THREAD, at = GROUP.y * args.pitch;
    if (n == 0)
        listed[at] = ivec2(own_cells, blocks > 0 ? summary_start + blocks : own_cells);
    if (n >= summary_start + ((blocks + PAGE_CELLS - 1) & -PAGE_CELLS))
        return;
    cell_place place;
    if (n < summary_start) {
        int i = min(n, own_cells - 1), token = first + i - in_blocks;
        if (i < in_blocks)
            token = choice(i / stride) * stride + i % stride;
        int page = pages[own.sequence * args.own.table_length + token / PAGE_CELLS];
        place = place_in_page(args.own, page, PAGE_CELLS, token);
    } else {
        int block = min(n - summary_start, blocks - 1);
        if (args.chosen_count > 0)
            block = choice(block);
        int token = (block + 1) * summary_stride - 1;
        int page = summary_pages[own.sequence * args.summary.table_length + token / PAGE_CELLS];
        place = place_in_page(args.summary, page, divide_up(PAGE_CELLS, summary_stride), token);
    }
    listed[at + 1 + n] = ivec2(place.page_at, place.bank * PAGE_CELLS + place.cell);
}
