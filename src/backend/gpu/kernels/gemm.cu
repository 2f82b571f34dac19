/* Products for more than 64 rows, dense or grouped by expert, straight from the file's blocks.
 *
 * A block multiplies a line for each thread by up to 64 rows, a strip at a time. Each warp unpacks two tiles in
 * registers: of one matrix, or the same lines of gate and up. */
#include "gemm_sums.cuh"

/* One of a warp's two tiles. Float types are too large to stage, and are read where they are. */
struct gemm_tile {
    const gpu_matrix &w;
    const uint8_t *data;
    uint8_t *stage;
    int pitch, lines;
    int inverse; /* 65,536 over the pieces in a line */

    MEMBER gemm_tile(const gpu_matrix &matrix, int index, int first, uint8_t *stages, int nth)
        : w(matrix), pitch(staged_pitch(matrix.type, matrix.strip_bytes)),
          lines(min((int)TILE_LINES, matrix.outputs - first))
    {
        data = matrix_address(w, index) + (size_t)first * w.line_bytes;
        inverse = 0xffff / (pitch / 16) + 1;
        stage = stages + nth * TILE_LINES * pitch;
    }

    MEMBER void fetch(int strip) const
    {
        if (strip_is_padded(w.strip_bytes) || lines <= 0)
            return;
#if HAS_MMA
        const uint8_t *from = data + strip * w.strip_bytes;
        int in_line = pitch / 16, count = in_line * lines;
#pragma unroll 1
        for (int first = lane_index(); first < count; first += 5 * WARP) {
#pragma unroll
            for (int n = 0; n < 5; n++) {
                int piece = first + n * WARP, line = piece * inverse >> 16;
                if (piece < count)
                    copy_async(stage + piece * 16, piece_at(from, line * (w.line_bytes - pitch) + piece * 16));
            }
        }
#else
        strip_pieces pieces(w, TILE_LINES);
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

/* What a block multiplies. */
struct gemm_work {
    const gemm_args &a;
    gemm_tile first, second;
    const uint32_t *row_starts; /* in pieces */
    int count, first_column;

    MEMBER void fetch_weights(int strip) const
    {
        sync_warp();
        first.fetch(strip);
        second.fetch(strip);
    }

    MEMBER void unpack_weights(int strip, int pass, halves32 (&w)[4]) const
    {
        if (first.lines > 0)
            first.unpack_block(strip, pass, a.codebooks, w[0], w[1]);
        if (second.lines > 0)
            second.unpack_block(strip, pass, a.codebooks, w[2], w[3]);
    }

    /* Past the last input, any address that can be read. */
    MEMBER const uint4 *inputs_at(int column) const
    {
        return (const uint4 *)(a.in + first_column + (column < a.w.inputs ? column : 0));
    }
};

#if HAS_MMA
DEVICE void fetch_inputs(const gemm_work &work, int strip, int pass)
{
    constexpr int STEP = GEMM_THREADS / PASS_PIECES;
    int piece = thread_index() % PASS_PIECES, column = strip * STRIP + (pass * PASS_PIECES + piece) * 8;
    const uint4 *from = work.inputs_at(column);
#pragma unroll 1
    for (int first = thread_index() / PASS_PIECES; first < STEP; first += (int)blockDim.x / PASS_PIECES) {
        uint8_t *to = shared_memory() + input_place(pass, first, piece);
        uint32_t starts[GEMM_ROWS / STEP];
#pragma unroll
        for (int r = 0; r < GEMM_ROWS; r += STEP)
            starts[r / STEP] = work.row_starts[first + r];
#pragma unroll
        for (int r = 0; r < GEMM_ROWS; r += STEP)
            if (first + r < work.count)
                copy_async(to + r * PASS_ROW_BYTES, from + starts[r / STEP], column < work.a.w.inputs);
    }
    copies_commit();
}

/* A pass's inputs arrive during the pass before it, and a strip's weights once the last one's are all in registers. */
DEVICE void multiply_strips(const gemm_work &work, int begin, int end, gemm_sums &sums)
{
    work.fetch_weights(begin);
    sync_block();
    fetch_inputs(work, begin, 0);
#pragma unroll 1
    for (int turn = begin * GEMM_PASSES; turn < end * GEMM_PASSES; turn++) {
        int strip = turn / GEMM_PASSES, pass = turn % GEMM_PASSES;
        bool more = turn + 1 < end * GEMM_PASSES;
        copies_wait<0>();
        sync_block();
        if (more)
            fetch_inputs(work, strip + pass, 1 - pass);
        halves32 w[4] = {};
        work.unpack_weights(strip, pass, w);
        if (pass && more) {
            work.fetch_weights(strip + 1);
            copies_commit();
        }
        if (work.first.lines > 0)
            multiply_block(w, pass, work.count, sums);
    }
}
#else
/* A row's strip lies in shared memory with the pieces of the four lanes interleaved, which avoids bank conflicts. */
DEVICE void fetch_inputs(const gemm_work &work, int strip)
{
    int piece = lane_index(), column = strip * STRIP + piece * 8;
    uint8_t *to = shared_memory() + (piece % 8 * 4 + piece / 8) * 16;
    copy_each<8>(warp_index(), work.count, (int)blockDim.x / WARP, [&](int r) {
        return piece_copy{to + r * GEMM_ROW_BYTES, work.inputs_at(column) + work.row_starts[r],
                          column < work.a.w.inputs};
    });
}

/* No copy runs by itself, so the blocks on a processor overlap each other. */
DEVICE void multiply_strips(const gemm_work &work, int begin, int end, gemm_sums &sums)
{
#pragma unroll 1
    for (int strip = begin; strip < end; strip++) {
        work.fetch_weights(strip);
        sync_block();
        fetch_inputs(work, strip);
        sync_block();
#pragma unroll 1
        for (int pass = 0; pass < GEMM_PASSES && work.first.lines > 0; pass++) {
            halves32 w[4] = {};
            work.unpack_weights(strip, pass, w);
            multiply_block(w, pass, work.count, sums);
        }
    }
}
#endif

DEVICE int outputs_of_block(const gemm_args &a)
{
    return (int)blockDim.x / (a.up.outputs ? 2 : 1);
}

/* Through shared memory, so that the stores are whole lines of the result. */
DEVICE void store_results(const gemm_args &a, gemm_block job, int split, const gemm_sums &sums)
{
    bool glu = a.up.outputs;
    int width = outputs_of_block(a), warp = warp_index();
    constexpr int PITCH = GEMM_THREADS + 4;
    static_assert(PITCH * sizeof(float) <= GEMM_ROW_BYTES, "the results take the inputs' room");
    float *results = (float *)shared_memory();
    sync_block();
#pragma unroll
    for (int n = 0; n < 2 * COLUMN_GROUPS * GROUP_SUMS; n++) {
        int side = n / (COLUMN_GROUPS * GROUP_SUMS), group = n / GROUP_SUMS % COLUMN_GROUPS, own = n % GROUP_SUMS;
        int line = sum_line(glu ? side * width + warp * TILE_LINES : (2 * warp + side) * TILE_LINES, lane_index(), own);
        results[sum_row(group, lane_index(), own) * PITCH + line] = sums[side][group][own];
    }
    sync_block();
    int start = a.column + job.expert * a.group_columns;
    if ((start | a.w.outputs) % 4 == 0 && !a.w.bias && !a.up.bias && !a.w.scale && !a.up.scale) {
        int line = 4 * thread_index() & (width - 1), output = (int)blockIdx.x * width + line;
#pragma unroll 4
        for (int r = 4 * thread_index() / width; r < job.count && output < a.w.outputs; r += glu ? 8 : 4) {
            float4 y = *(const float4 *)(results + r * PITCH + line);
            if (glu) {
                float4 up = *(const float4 *)(results + r * PITCH + width + line);
                y = {apply_glu(a.glu, y.x, up.x), apply_glu(a.glu, y.y, up.y), apply_glu(a.glu, y.z, up.z),
                     apply_glu(a.glu, y.w, up.w)};
            }
            store_four(a.out, split * a.split_rows + job.first + r, start + output, y);
        }
        return;
    }
    int line = thread_index() & (width - 1);
    int output = (int)blockIdx.x * width + line, column = start + output;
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
    uint32_t *row_starts = (uint32_t *)(shared_memory() + a.weights_at) - GEMM_ROWS;
    if (thread_index() < GEMM_ROWS) {
        int place = job.first + min(thread_index(), job.count - 1);
        row_starts[thread_index()] = (uint32_t)(a.row_at ? a.row_at[place] : place) * (a.in_pitch / 8);
    }

    bool glu = a.up.outputs;
    int first_line = (int)blockIdx.x * outputs_of_block(a) + warp * (glu ? 1 : 2) * TILE_LINES;
    gemm_tile first(a.w, job.expert, first_line, shared_memory() + a.weights_at, warp);
    gemm_tile second(glu ? a.up : a.w, job.expert, glu ? first_line : first_line + TILE_LINES,
                     shared_memory() + a.up_at, warp);
    int split = a.group_pitch ? 0 : z, strips = (a.w.inputs + STRIP - 1) / STRIP;
    int begin = split * a.split_strips, end = min(strips, begin + a.split_strips);

    gemm_sums sums = {};
    multiply_strips({a, first, second, row_starts, job.count, a.group_pitch * job.expert}, begin, end, sums);

    store_results(a, job, split, sums);
}

/* Only chips for servers have the shared memory for three blocks. With the registers of two, nothing spills. */
KERNEL(gemm, gemm_args, GEMM_THREADS, CHIP == 800 || CHIP == 900 || CHIP == 1000 ? 3 : 2, gemm)
