/* Attention over a list of cells that is each row's own, so a block's queries are heads of one row, also in prompts.
 * The list has two parts, each in whole tiles: the chosen cells or the summary's, and then the latest tokens. */
#include "backend/gpu/kernels/attend.cuh"
#include "backend/gpu/kernels/gather.cuh"
#include "backend/gpu/kernels/head_value.cuh"

struct cell_list {
    int table_at, tile_cells;
    int far_count, far_tiles, near_first, near_count, tiles;

    MEMBER cell_list(const sparse_args &s, const attend_job &job, int cells)
        : table_at(job.sequence * s.attend.table_length), tile_cells(cells)
    {
        int end = job.first_index + 1, blocks = s.stride ? end / s.stride : 0;
        bool chooses_tokens = s.chosen.data && !s.summary.side.data;
        far_count = (s.chosen.data ? min(blocks, s.count) : blocks) * (chooses_tokens ? s.stride : 1);
        near_first = chooses_tokens ? blocks * s.stride : s.window ? max(0, end - s.window) : 0;
        near_count = end - near_first;
        far_tiles = (far_count + cells - 1) / cells;
        tiles = far_tiles + (near_count + cells - 1) / cells;
    }

    /* From this tile to the end of its part. */
    MEMBER int cells_left(int tile) const
    {
        return tile < far_tiles ? far_count - tile * tile_cells : near_count - (tile - far_tiles) * tile_cells;
    }

    MEMBER int place(const sparse_args &s, int row_number, int n) const
    {
        const int32_t *table = s.attend.pages + table_at;
        const float *chosen = row_of(s.chosen, row_number);
        int near = n - far_tiles * tile_cells;
        if (near >= 0)
            return near < near_count ? place_of_token(table, near_first + near) : NO_PLACE;
        if (n >= far_count)
            return NO_PLACE;
        if (s.summary.side.data)
            return place_of_block(s.summary, table_at, s.chosen.data ? (int)chosen[n] : n);
        return place_of_token(table, (int)chosen[n / s.stride] * s.stride + n % s.stride);
    }
};

struct warp_role {
    int query_warp, cell_warp, value_count, first_value;

    MEMBER explicit warp_role(const attend_args &a)
    {
        int warp = warp_index();
        query_warp = warp % a.query_warps, cell_warp = warp / a.query_warps % a.cell_warps;
        value_count = a.values.size / a.value_warps;
        first_value = warp / (a.query_warps * a.cell_warps) * value_count;
    }
};

/* As the end of `attend`. */
template <int VALUES, int CELLS>
DEVICE void write_heads(const attend_args &a, const attend_job &job, const attend_warp<0, VALUES, CELLS> &mine)
{
    warp_role role(a);
    int pitch = a.values.size + 8, part_pitch = a.query_warps * 8 * pitch;
    float *parts = (float *)shared_memory();
    float *run = parts + role.cell_warp * part_pitch + (role.query_warp * 8 + lane_index() / 4) * pitch;
#pragma unroll 1
    for (int h = 0; h < 2 && h * 8 < job.queries; h++) {
        mine.put(h, mine.total_of(h), run, pitch, role.first_value, role.value_count, a.values.size);
        sync_block();
#pragma unroll 1
        for (int slot = warp_index(); slot < a.query_warps * 8; slot += (int)blockDim.x / WARP) {
            int n = slot / 8 * 16 + h * 8 + slot % 8;
            if (n < job.queries)
                query_writer<0>(a, job, n).write<CELLS == 16 ? PAGE_CELLS / 16 : 1>(a, parts + slot * pitch,
                                                                                    a.cell_warps, part_pitch);
        }
        sync_block();
    }
}

/* VALUES and CELLS are as for `attend`, and so is the grid. */
template <int VALUES, int CELLS>
DEVICE void attend_sparse(const sparse_args &s)
{
    const attend_args &a = s.attend;
    int tile_cells = a.cell_warps * CELLS, lane = lane_index();
    attend_job job(a, tile_cells);
    cell_list list(s, job, tile_cells);
    int each = max(2, (list.tiles + a.splits - 1) / a.splits);
    int first_tile = (int)blockIdx.z * each, end_tile = min(list.tiles, first_tile + each);
    bool latent = !a.values.data;
    int key_pitch = line_pitch(a.keys.size), value_pitch = latent ? key_pitch : line_pitch(a.values.size);
    int keys_at = a.query_warps * 16 * key_pitch, values_at = latent ? keys_at : keys_at + tile_cells * key_pitch;
    warp_role role(a);
    int query_line = min(role.query_warp * 16 + lane % 16, job.queries - 1) * key_pitch + lane / 16 * 16;
    int first_cell = role.cell_warp * CELLS, own_values = values_at + first_cell * value_pitch + role.first_value * 2;
    await_inputs(a.stamp);
    if (first_tile >= end_tile) {
#pragma unroll 1
        for (int n = thread_index(); n < job.queries; n += (int)blockDim.x)
            partial_of(a, job.first_row, job.head_of(n), (int)blockIdx.z)[a.values.size + 1] = 0;
        return;
    }
    const uint16_t *queries = a.queries + ((size_t)job.first_row * a.heads + job.head_of(0)) * a.keys.size;
    gather_lines(job.queries, a.keys.size, 0, queries, [&](int n) { return queries + n * a.keys.size; });

    attend_warp<0, VALUES, CELLS> mine;
#pragma unroll 1
    for (int tile = first_tile; tile < end_tile; tile++) {
        int listed = (tile - first_tile) * tile_cells % LISTED_CELLS;
        if (listed == 0) {
#pragma unroll 1
            for (int n = thread_index(); n < min(+LISTED_CELLS, (end_tile - tile) * tile_cells); n += (int)blockDim.x)
                ((int *)(shared_memory() + s.places_at))[n] = list.place(s, job.first_row, tile * tile_cells + n);
            sync_block();
        }
#pragma unroll 1
        for (int side = 0; side < (latent ? 1 : 2); side++) {
            bool pooled = tile < list.far_tiles && s.summary.side.data;
            head_cells cells(pooled ? s.summary.side
                             : side ? a.values
                                    : a.keys,
                             pooled ? s.summary.page_cells : PAGE_CELLS, a.cache_heads, (int)blockIdx.y);
            gather_cells(cells, s.places_at + listed * (int)sizeof(int), tile_cells, side ? values_at : keys_at);
        }
        copies_wait<0>();
        sync_block();
        int last = list.cells_left(tile) - 1;
        mine.score(a, shared_memory() + query_line, shared_memory() + keys_at + first_cell * key_pitch, first_cell,
                   {last, last});
        mine.add_values(shared_memory() + own_values, value_pitch, role.value_count);
        sync_block();
    }
    write_heads(a, job, mine);
}

/* Turns the floats of `out` in place. Grid: (row, runs of ROW_THREADS pairs of all heads). */
DEVICE void turn_back(const attend_args &a)
{
    int row_number = (int)blockIdx.x, pair = (int)blockIdx.y * ROW_THREADS + thread_index();
    int head = pair / a.rope_pairs, i = a.rope_offset + pair % a.rope_pairs * (a.rope_adjacent ? 2 : 1);
    head_value turn;
    turn.plan(a, {}, a.rows[row_number].position, i);
    await_inputs(a.stamp);
    if (head >= a.heads)
        return;
    float *y = (float *)a.out.data + (size_t)row_number * a.out.pitch + head * a.values.size;
    float first = y[i], second = y[turn.partner];
    y[i] = fmaf(first, turn.own, -second * turn.other);
    y[turn.partner] = fmaf(second, turn.own, first * turn.other);
}

KERNEL(attend_sparse, sparse_args, 256, 2, attend_sparse<128, 16>)
KERNEL(prompt_sparse, sparse_args, 256, 1, attend_sparse<256, 32>)
KERNEL(turn_back, attend_args, ROW_THREADS, 2, turn_back)
