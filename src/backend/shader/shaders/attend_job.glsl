/* What a workgroup of attention does, and how it reads the cache. Grid: (block of queries, cache head, split).
 *
 * It takes one cache head, some of the queries that share it, and one split of their pages, so the cache is read once
 * for the whole group. By row, its queries are heads of one row: the splits then follow that row's own position, and
 * its result does not depend on other rows. Otherwise they are a stretch of a span's rows and heads. */

#include "cell_reading.glsl"

CONSTANT(9, BY_ROW);
CONSTANT(CONSTANT_AHEAD, SEES_AHEAD);

READS(SLOT_SPANS, span, spans);
READS(SLOT_QUERIES, uvec4, queries);
WRITES(SLOT_PARTS, float, parts);

/* Query n is head (first_query + n) % sharing of row first_row + (first_query + n) / sharing. */
struct attend_job {
    int sharing, first_row, first_query, queries;
    int table, first_index; /* of first_row */
    int low, high;          /* the cells that any of the queries sees */
    int first_tile, end_tile;
} job;

int rows_after_first(int n)
{
    return BY_ROW != 0 ? 0 : int(uint(job.first_query + n) / uint(job.sharing));
}

int row_of_query(int n)
{
    return job.first_row + rows_after_first(n);
}

int head_of_query(int n)
{
    return (GROUP.y - rows_after_first(n)) * job.sharing + job.first_query + n;
}

/* The last cell that a query sees, and how far that is past its own. Those past the last query repeat it. */
ivec2 sight_of_query(int n)
{
    int later = rows_after_first(min(n, job.queries - 1)), ahead = 0;
    if (SEES_AHEAD != 0)
        ahead = rows[job.first_row + later].ahead;
    return ivec2(job.first_index + later + ahead, ahead);
}

#ifdef LISTS_CELLS
#include "attend_list.glsl"
#else
void find_cells()
{
    job.table = rows[job.first_row].sequence * args.table_length;
    job.first_index = rows[job.first_row].index;
    job.low = args.window > 0 ? max(0, job.first_index - args.window + 1) : 0;
    job.high = sight_of_query(job.queries - 1).x;
}

bool sees(ivec2 sight, int cell)
{
    return uint(sight.x - cell) < uint(sight.y + (args.window > 0 ? args.window : 1 << 30));
}

int page_of_tile(int tile)
{
    return pages[job.table + min(tile, job.end_tile - 1)];
}

/* The cells that no query sees may hold NaN, so the nearest one that is seen stands in for them. */
raw_piece load_piece(run r, int tile, int cell, int piece)
{
    return read_piece(r, clamp(cell, job.low - tile * PAGE_CELLS, job.high - tile * PAGE_CELLS), piece);
}
#endif

void find_queries(int capacity)
{
    int block = args.last_block - GROUP.x;
    job.sharing = args.sharing;
    job.first_row = job.first_query = job.queries = 0;
    if (BY_ROW != 0) {
        int blocks = divide_up(job.sharing, capacity);
        job.first_row = int(uint(block) / uint(blocks));
        job.first_query = (block - job.first_row * blocks) * capacity;
        job.queries = min(capacity, job.sharing - job.first_query);
    }
    for (int s = 0; BY_ROW == 0 && s < args.span_count && job.queries == 0; s++) {
        int count = spans[s].count * job.sharing;
        if (block * capacity < count) {
            job.first_row = spans[s].first + block * capacity / job.sharing;
            job.first_query = block * capacity % job.sharing;
            job.queries = min(capacity, count - block * capacity);
        }
        block -= divide_up(count, capacity);
    }
}

/* After find_queries. False if there is nothing to do, which a total of 0 then tells the merge. A tile is a page. */
bool find_tiles()
{
    if (BY_ROW == 0 && job.queries == 0)
        return false;
    find_cells();
    int first = job.low / PAGE_CELLS, end = job.high / PAGE_CELLS + 1;
    int each = max(LEAST_TILES, int(uint(end - first + args.splits - 1) / uint(args.splits)));
    job.first_tile = first + GROUP.z * each;
    job.end_tile = min(end, job.first_tile + each);
    if (job.first_tile < job.end_tile)
        return true;
    if (THREAD < job.queries)
        parts[part_at(row_of_query(THREAD), head_of_query(THREAD), GROUP.z) + VALUE_SIZE + 1] = 0.0;
    return false;
}

uvec4 query_piece(int n, int piece)
{
    if (n >= job.queries || piece >= KEY_PIECES)
        return uvec4(0);
    return queries[(row_of_query(n) * args.heads + head_of_query(n)) * KEY_PIECES + piece];
}
