/* The bare sums of EXL3 products. A block multiplies one split of one band by the items of one job, a run at a time,
 * through a ring of stages in shared memory. Each warp has one tile of every slab, with its outputs as the
 * 16 lines and the items as their columns, so no sum depends on the items beside it. */
#include "backend/gpu/kernels/trellis_rotation.cuh"
#include "trellis_sums.cuh"

static_assert((int)TRELLIS_THREADS == (int)ROW_THREADS && (int)TRELLIS_RUN_SLABS == (int)TRELLIS_SLAB_TILES,
              "a block rotates an input, and has a warp for each slab of a run");

DEVICE int slab_bytes_of(trellis_form form)
{
    return trellis_tile_bytes(form) * TRELLIS_SLAB_TILES;
}

/* With COLUMNS of 1 a job is one item, whose input the block rotates itself and keeps after the stages. */
template <int COLUMNS>
struct band_product {
    static constexpr bool ALONE = COLUMNS == 1;
    const trellis_args &a;
    const trellis_part &part;
    int band, split, number, first_run, runs;
    gemm_block job;
    const uint8_t *next_run; /* the lane's first piece of it */

    MEMBER band_product(const trellis_args &args, const trellis_part &own) : a(args), part(own)
    {
        unsigned block = blockIdx.x - part.first_block, rest = block / part.bands;
        band = (int)(block - rest * part.bands);
        number = (int)(rest / part.splits);
        split = (int)rest - number * part.splits;
        first_run = split * part.split_runs;
        runs = min(part.split_runs, part.runs - first_run);
    }

    /* With one item a warp fetches its own tiles, four at a time, and so waits for no other. Else it fetches a slab. */
    MEMBER int own_offset(trellis_form form, int slab_pitch) const
    {
        return ALONE ? lane_index() / 8 * slab_pitch + warp_index() * trellis_tile_bytes(form) + lane_index() % 8 * 16
                     : warp_index() * slab_pitch + lane_index() * 16;
    }

    MEMBER void fetch_codes(uint8_t *stage, trellis_form form)
    {
        constexpr int LANES = ALONE ? 8 : WARP, STEP = LANES * 16;
        int slab_bytes = slab_bytes_of(form), pitch = trellis_slab_pitch(form.half_bits);
        int bytes = ALONE ? trellis_tile_bytes(form) : slab_bytes;
        uint8_t *to = stage + own_offset(form, pitch);
#pragma unroll
        for (int n = 0; n < 4; n++) {
            int at = (ALONE ? n / 2 : n) * STEP, slab = ALONE ? n % 2 * QUAD_SLABS : 0;
            if (at + STEP <= bytes || (at < bytes && lane_index() % LANES * 16 < bytes - at))
                copy_async(to + slab * pitch + at, next_run + slab * slab_bytes + at);
        }
        next_run += TRELLIS_RUN_SLABS * slab_bytes;
    }

    static MEMBER void sync_stage()
    {
        if (ALONE)
            sync_warp();
        else
            sync_block();
    }

    MEMBER void fetch_items(uint8_t *stage, int run) const
    {
        constexpr int PIECES = TRELLIS_RUN_BYTES / 16;
        int piece = thread_index() % PIECES, run_bytes = trellis_run_bytes(part.as_digits, false);
#pragma unroll
        for (int first = 0; first < COLUMNS; first += TRELLIS_THREADS / PIECES) {
            int item = first + thread_index() / PIECES;
            const uint8_t *from = part.rotated + ((size_t)(job.first + item) * part.runs + first_run + run) * run_bytes;
            uint8_t *to = stage + a.items_at + item * TRELLIS_ITEM_PITCH;
            if (item < job.count)
                copy_async(to + piece * 16, from + piece * 16);
            if (COLUMNS <= FEW_ROWS && item < job.count && part.as_digits && piece == 0)
                copy_async(to + TRELLIS_RUN_BYTES, from + TRELLIS_RUN_BYTES);
        }
    }

    /* Always makes a group of copies for each stage, so that waiting can count them. */
    MEMBER void begin()
    {
        const uint8_t *matrix = part.w.table ? part.w.table[job.expert] : part.w.data;
        size_t slab = ((size_t)band * part.runs + first_run) * TRELLIS_RUN_SLABS;
        next_run = matrix + slab * slab_bytes_of(part.form) + own_offset(part.form, slab_bytes_of(part.form));
#pragma unroll 1
        for (int run = 0; run < a.stages; run++) {
            if (run < runs)
                fetch_codes(shared_memory() + run * a.stage_bytes, part.form);
            copies_commit();
        }
    }

    template <bool PLAIN>
    MEMBER void begin_alone()
    {
        bool follows_router = !PLAIN && part.routed && part.gate == FROM_INPUT;
        bool waits_last = a.input_is_old && !follows_router;
        if (follows_router)
            await_inputs(a.stamp);
        trellis_item item = PLAIN ? trellis_item{} : item_of(a, part, number);
        input_rotator rotator = {a, part, item, first_run, first_run + runs, !PLAIN && part.gate != FROM_INPUT};
        job = {item.matrix, item.place, 1};
        rotator.prefetch_factors();
        begin();
        if (!follows_router && !waits_last)
            await_inputs(a.stamp);
        float *scratch = (float *)(shared_memory() + a.items_at) - TRELLIS_THREADS / WARP;
        rotator.run<true>(shared_memory() + a.items_at, scratch);
        sync_block();
        if (waits_last)
            await_inputs(a.stamp);
    }

    /* False if the block has no job. */
    MEMBER bool begin_many()
    {
        job = {0, number * GEMM_ROWS, min((int)GEMM_ROWS, part.items - number * GEMM_ROWS)};
        if (part.routed) {
            job = number < *a.job_count ? a.jobs[number] : gemm_block{};
            if (job.expert < a.first_expert || job.expert >= a.end_expert)
                job.count = 0;
        }
        if (job.count)
            begin();
        await_inputs(a.stamp);
        if (!job.count)
            return false;
#pragma unroll 1
        for (int run = 0; run < min(a.stages, runs); run++)
            fetch_items(shared_memory() + run * a.stage_bytes, run);
        copies_commit();
        copies_wait<0>();
        return true;
    }

    MEMBER void wait_for_oldest() const
    {
        static_assert(TRELLIS_MAX_STAGES == 4, "one case for each depth");
        if (a.stages == 4)
            copies_wait<3>();
        else if (a.stages == 3)
            copies_wait<2>();
        else if (a.stages == 2)
            copies_wait<1>();
        else
            copies_wait<0>();
        sync_stage();
    }

    template <int HALF_BITS, typename Sums>
    MEMBER void multiply_runs(Sums &sums)
    {
        constexpr trellis_form FORM = {CODEBOOK_MUL1, HALF_BITS}; /* for its sizes */
        constexpr int PITCH = trellis_slab_pitch(HALF_BITS);
        lane_window window(FORM);
        int tile_at = lane_index() % 4 * PITCH + warp_index() * trellis_tile_bytes(FORM), stage_at = 0;
#pragma unroll 1
        for (int run = 0; run < runs; run++) {
            uint8_t *stage = shared_memory() + stage_at;
            const uint8_t *items = (ALONE ? shared_memory() + run * Sums::RUN_BYTES : stage) + a.items_at;
            wait_for_oldest();
            sums.add_run(items, [&](int half, lane_states &states) {
                read_states<HALF_BITS>(stage + tile_at + half * QUAD_SLABS * PITCH, window, states);
            });
            if (run + a.stages < runs) {
                sync_stage();
                fetch_codes(stage, FORM);
                if (!ALONE)
                    fetch_items(stage, run + a.stages);
            }
            copies_commit();
            stage_at = stage_at + a.stage_bytes == a.stages * a.stage_bytes ? 0 : stage_at + a.stage_bytes;
        }
    }

    template <bool USUAL, typename Sums>
    MEMBER void multiply(Sums sums)
    {
        with_width<USUAL>(part.form.half_bits, [&](auto width) { multiply_runs<decltype(width)::value>(sums); });
        int output = band * TRELLIS_BLOCK + warp_index() * TRELLIS_SIDE + lane_index() / 4;
        sums.store(part.sums + ((size_t)split * part.items + job.first) * part.pitch + output, part.pitch);
    }
};

/* USUAL is as in trellis_is_usual. PLAIN is for one row, where no part is routed or takes a GLU. */
template <int COLUMNS, bool USUAL, bool PLAIN = false>
DEVICE void trellis_product(const trellis_args &a)
{
    int own = a.first_part;
#pragma unroll 1
    while (own + 1 < a.end_part && (int)blockIdx.x >= a.parts[own + 1].first_block)
        own++;
    const trellis_part &part = a.parts[own];
    band_product<COLUMNS> block(a, part);
    if constexpr (COLUMNS == 1)
        block.template begin_alone<PLAIN>();
    else if (!block.begin_many())
        return;
    int count = COLUMNS == 1 ? 1 : block.job.count;
    multiply_band<COLUMNS, USUAL>(block, part, count);
}

/* Grid: (run, band). */
DEVICE void trellis_unpack(const trellis_unpack_args &a)
{
    await_inputs(a.stamp);
    size_t slabs = (size_t)gridDim.x * TRELLIS_RUN_SLABS;
    size_t line = blockIdx.y * TRELLIS_BLOCK + warp_index() * TRELLIS_SIDE + lane_index() / 4;
#pragma unroll 1
    for (int within = lane_index() % 4; within < TRELLIS_RUN_SLABS; within += QUAD_SLABS) {
        size_t slab = blockIdx.x * TRELLIS_RUN_SLABS + within;
        size_t tile = (blockIdx.y * slabs + slab) * TRELLIS_SLAB_TILES + warp_index();
        lane_codes codes;
        lane_states states = {};
        with_width<false>(a.form.half_bits, [&](auto width) {
            read_states<decltype(width)::value>(a.data + tile * trellis_tile_bytes(a.form), lane_window(a.form),
                                                states);
        });
        decode_states(a.form.codebook, states, codes);
#pragma unroll
        for (int n = 0; n < 4; n++) {
            uint4 *to = (uint4 *)(a.out + ((line + n / 2 * 8) * slabs + slab) * TRELLIS_SIDE);
            to[n % 2] = {codes[n], codes[4 + n], codes[8 + n], codes[12 + n]};
        }
    }
}

KERNEL(trellis_single, trellis_args, TRELLIS_THREADS, 4, trellis_product<1, true, true>)
KERNEL(trellis_alone, trellis_args, TRELLIS_THREADS, 4, trellis_product<1, true>)
KERNEL(trellis_16, trellis_args, TRELLIS_THREADS, 3, trellis_product<FEW_ROWS, true>)
KERNEL(trellis_any_alone, trellis_args, TRELLIS_THREADS, 3, trellis_product<1, false>)
KERNEL(trellis_any_16, trellis_args, TRELLIS_THREADS, 2, trellis_product<FEW_ROWS, false>)
KERNEL(trellis_64, trellis_args, TRELLIS_THREADS, 2, trellis_product<GEMM_ROWS, false>)
KERNEL(trellis_unpack, trellis_unpack_args, TRELLIS_THREADS, 4, trellis_unpack)
