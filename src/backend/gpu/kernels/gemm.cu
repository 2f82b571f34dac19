/* Products for more than 16 rows, dense or grouped by expert, straight from the file's blocks.
 *
 * A block multiplies a line for each thread by up to 64 rows, a strip at a time. Each warp unpacks two tiles in
 * registers: of one matrix, or the same lines of gate and up. There is one buffer; the blocks on a multiprocessor
 * overlap each other. */
#include "gemm_sums.cuh"

/* One of a warp's two tiles. Float types are too large to stage, and are read where they are. */
struct gemm_tile {
    const gpu_matrix &w;
    const uint8_t *data;
    uint8_t *stage;
    int pitch, lines;

    MEMBER gemm_tile(const gpu_matrix &matrix, int index, int first, uint8_t *stages, int nth)
        : w(matrix), pitch(staged_pitch(matrix.type, matrix.strip_bytes)),
          lines(min((int)TILE_LINES, matrix.outputs - first))
    {
        data = matrix_address(w, index) + (size_t)first * w.line_bytes;
        stage = stages + nth * TILE_LINES * pitch;
    }

    MEMBER void fetch(int strip) const
    {
        if (strip_is_padded(w.strip_bytes) || lines <= 0)
            return;
        strip_pieces pieces(w, TILE_LINES);
#if HAS_MMA
#pragma unroll 1
        for (int n = 0; n * WARP < pieces.count; n++)
            copy_piece(stage + lane_index() * 16, data + strip * w.strip_bytes, n, pieces.offset(n), pieces.count);
#else
        copy_each<5>(lane_index(), pieces.count, WARP, [&](int piece) {
            return piece_copy{stage + piece * 16, piece_at(data + strip * w.strip_bytes, pieces.offset(piece / WARP)),
                              true};
        });
#endif
    }

    MEMBER void unpack_block(int strip, int pass, const gpu_codebooks *books, halves32 &top, halves32 &bottom) const
    {
        int upper = min(unpacked_line(0), lines - 1), lower = min(unpacked_line(1), lines - 1);
        const uint8_t *from = data + strip * w.strip_bytes;
        with_type(w.type, [&](auto tag) {
            constexpr int TYPE = decltype(tag)::type;
            constexpr bool IN_PLACE = TYPE == QUANT_F32 || TYPE == QUANT_F16 || TYPE == QUANT_BF16;
            int i = unpacked_block(pass);
            auto strip_of = [&](int line) {
                return IN_PLACE ? from + (size_t)line * w.line_bytes
                                : stage + line * pitch + ((uint32_t)(uintptr_t)from + line * w.line_bytes) % 16;
            };
            unpack<TYPE>(strip_of(upper), i, books, top);
            if (GEMM_PASSES == 2)
                unpack<TYPE>(strip_of(lower), i, books, bottom);
        });
    }
};

/* A row's strip lies in shared memory with the pieces of the four lanes interleaved, which avoids bank conflicts. */
DEVICE void fetch_activations(const gemm_args &a, const int *rows, int count, int first_column, int strip)
{
    int piece = lane_index(), column = strip * STRIP + piece * 8;
    uint8_t *to = shared_memory() + (piece % 8 * 4 + piece / 8) * 16;
    const uint16_t *from = a.in + first_column + (column < a.w.inputs ? column : 0);
#if HAS_MMA
#pragma unroll 4
    for (int r = warp_index(); r < count; r += (int)blockDim.x / WARP)
        copy_async(to + r * GEMM_ROW_BYTES, from + (size_t)rows[r] * a.in_pitch, column < a.w.inputs);
#else
    copy_each<8>(warp_index(), count, (int)blockDim.x / WARP, [&](int r) {
        return piece_copy{to + r * GEMM_ROW_BYTES, from + (size_t)rows[r] * a.in_pitch, column < a.w.inputs};
    });
#endif
}

DEVICE void gemm(const gemm_args &a)
{
    await_inputs(a.stamp);
    int z = (int)blockIdx.z, warp = warp_index();
    gemm_block job = {a.group_pitch ? z : 0, (int)blockIdx.y * GEMM_ROWS, 0};
    job.count = min((int)GEMM_ROWS, a.rows - job.first);
    if (a.blocks) {
        if ((int)blockIdx.y >= *a.block_count)
            return;
        job = a.blocks[blockIdx.y];
        if (job.expert < a.first_expert || job.expert >= a.end_expert)
            return;
    }
    int *rows = (int *)(shared_memory() + a.weights_at) - GEMM_ROWS;
    if (thread_index() < job.count)
        rows[thread_index()] = a.row_at ? a.row_at[job.first + thread_index()] : job.first + thread_index();

    bool glu = a.up.outputs;
    int width = (int)blockDim.x / (glu ? 2 : 1); /* outputs of the block */
    int first_line = (int)blockIdx.x * width + warp * (glu ? 1 : 2) * TILE_LINES;
    gemm_tile first(a.w, job.expert, first_line, shared_memory() + a.weights_at, warp);
    gemm_tile second(glu ? a.up : a.w, job.expert, glu ? first_line : first_line + TILE_LINES,
                     shared_memory() + a.up_at, warp);
    int split = a.group_pitch ? 0 : z, strips = (a.w.inputs + STRIP - 1) / STRIP;
    int begin = split * a.split_strips, end = min(strips, begin + a.split_strips);

    gemm_sums sums = {};
#pragma unroll 1
    for (int strip = begin; strip < end; strip++) {
        sync_warp();
        first.fetch(strip);
        second.fetch(strip);
        sync_block();
        fetch_activations(a, rows, job.count, a.group_pitch * job.expert, strip);
        copies_commit();
        copies_wait<0>();
        sync_block();
#pragma unroll 1
        for (int pass = 0; pass < GEMM_PASSES && first.lines > 0; pass++) {
            halves32 w[4] = {};
            first.unpack_block(strip, pass, a.codebooks, w[0], w[1]);
            if (second.lines > 0)
                second.unpack_block(strip, pass, a.codebooks, w[2], w[3]);
            multiply_block(w, pass, job.count, sums);
        }
    }

    /* Through shared memory, so that the stores are whole lines of the result. */
    constexpr int PITCH = GEMM_THREADS + 4;
    float *results = (float *)shared_memory();
    sync_block();
#pragma unroll
    for (int n = 0; n < 2 * COLUMN_GROUPS * GROUP_SUMS; n++) {
        int side = n / (COLUMN_GROUPS * GROUP_SUMS), group = n / GROUP_SUMS % COLUMN_GROUPS, own = n % GROUP_SUMS;
        int line = sum_line(glu ? side * width + warp * TILE_LINES : (2 * warp + side) * TILE_LINES, lane_index(), own);
        results[sum_row(group, lane_index(), own) * PITCH + line] = sums[side][group][own];
    }
    sync_block();
    int line = thread_index() & (width - 1);
    int output = (int)blockIdx.x * width + line, column = a.column + job.expert * a.group_columns + output;
    if (output >= a.w.outputs)
        return;
#pragma unroll 4
    for (int r = thread_index() / width; r < job.count; r += glu ? 2 : 1) {
        float y = scale_and_bias(a.w, job.expert, output, results[r * PITCH + line]);
        if (glu)
            y = apply_glu(a.glu, y, scale_and_bias(a.up, job.expert, output, results[r * PITCH + width + line]));
        store(a.out, split * a.split_rows + job.first + r, column, y);
    }
}

KERNEL(gemm, gemm_args, GEMM_THREADS, 3, gemm)
