/* Sparse attention goes by row, and its cells are the entries of the row's list: see list_cells.comp. */

CONSTANT(CONSTANT_CELL_BANKS, BANKS); /* of the cache or of the summary, whichever has more */
READS(SLOT_PAGES, ivec2, listed);

int own_cells, summary_start;

void find_cells()
{
    job.table = job.first_row * args.table_length + 1;
    ivec2 ends = listed[job.table - 1];
    own_cells = ends.x;
    summary_start = (own_cells + PAGE_CELLS - 1) & -PAGE_CELLS;
    job.first_index = job.low = 0;
    job.high = ends.y - 1;
}

bool sees(ivec2 sight, int cell)
{
    return cell < own_cells || (cell >= summary_start && cell <= job.high);
}

int page_of_tile(int tile)
{
    return int(tile * PAGE_CELLS >= summary_start);
}

raw_piece load_piece(run r, int tile, int cell, int piece)
{
    ivec2 entry = listed[job.table + tile * PAGE_CELLS + cell];
    r.at += entry.x;
    return gather_piece(r, BANKS, entry.y >> 6, entry.y & PAGE_CELLS - 1, piece);
}
