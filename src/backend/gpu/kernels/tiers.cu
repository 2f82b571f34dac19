/* Experts that may not be on the device. After the router, `ask` points the layer's table at those that are, and asks
 * the host for the others. After the products, `add_cpu` adds what the CPU has worked out. Each is one block. */
#include "backend/gpu/kernels/choose.cuh"
#include "backend/gpu/kernels/tier_args.h"

/* Longer than the host waits for a silent disk, so this is for a process that has stopped, or a disk that crawls. */
constexpr uint64_t PATIENCE_NS = 60'000'000'000;

/* One thread calls this. Returns 0 if the host is silent, and from then on waits no more in this run. */
DEVICE uint32_t await_signal(const ask_args &a, const gpu_signal *signal)
{
    for (uint64_t start = clock_ns(); !a.state->gave_up; rest_a_moment()) {
        uint32_t seen = acquire_from_host(signal);
        if (signal_layer(seen) == a.layer)
            return seen;
        if (clock_ns() - start > PATIENCE_NS)
            a.box->gave_up = a.state->gave_up = 1;
    }
    return 0;
}

DEVICE void receive_answer(const ask_args &a, int misses, uint32_t *answered)
{
    if (thread_index() == 0) {
        *answered = await_signal(a, &a.box->answered);
        a.record->on_cpu = signal_experts(*answered);
        a.state->answered_ns = clock_ns();
    }
    sync_block();
#pragma unroll 1
    for (int n = thread_index(); n < misses * PARTS_OF_EXPERT; n += ASK_THREADS) {
        int miss = n / PARTS_OF_EXPERT, part = n % PARTS_OF_EXPERT;
        const uint8_t *address = *answered ? *(const uint8_t *const volatile *)&a.box->addresses[miss][part] : NULL;
        a.tables[part * a.routing.experts + a.state->missed[miss]] = address ? address : a.zeros;
    }
    if (thread_index() == 0 && *answered & WITH_COPIES)
        await_signal(a, &a.state->arrived);
}

DEVICE void count_choices(const ask_args &a, int *rows_of)
{
    int used = a.routing.used;
    if (a.routing.routes.data) {
#pragma unroll 4
        for (int pair = thread_index(); pair < a.rows * used; pair += ASK_THREADS)
            atomic_add(rows_of + (int)row_of(a.routing.routes, pair / used)[pair % used], 1);
    } else if (warp_index() < a.rows) {
        choice mine = choose_experts(a.routing, warp_index());
        if (lane_index() < used) {
            store(a.routes, warp_index(), lane_index(), (float)mine.expert);
            store(a.routes, warp_index(), used + lane_index(), mine.weight);
            atomic_add(rows_of + mine.expert, 1);
        }
    }
}

DEVICE void send_rows(const ask_args &a)
{
    int fours = a.in_width / 4, route_width = 2 * a.routing.used;
    gpu_floats routes = a.routing.routes.data ? a.routing.routes : gpu_floats{(float *)a.routes.data, a.routes.pitch};
#pragma unroll 1
    for (int n = thread_index(); n < a.rows * fours; n += ASK_THREADS)
        ((float4 *)a.cpu.in)[n] = ((const float4 *)row_of(a.in, n / fours))[n % fours];
    if (thread_index() < a.rows * route_width)
        a.cpu.routes[thread_index()] = row_of(routes, thread_index() / route_width)[thread_index() % route_width];
}

DEVICE void ask(const ask_args &a)
{
    constexpr int EACH = MOST_EXPERTS / ASK_THREADS;
    struct memory {
        int rows_of[MOST_EXPERTS], uses, misses;
        uint32_t answered;
    } &m = *(memory *)shared_memory();
    uint32_t homes[EACH];
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        int expert = n * ASK_THREADS + thread_index();
        homes[n] = a.homes && expert < a.routing.experts ? a.homes[expert] : 0;
        m.rows_of[expert] = 0;
    }
    if (thread_index() == 0)
        m.uses = m.misses = 0;
    sync_block();
    await_inputs(a.stamp);
    count_choices(a, m.rows_of);
    sync_block();
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        int expert = n * ASK_THREADS + thread_index();
        if (!m.rows_of[expert])
            continue;
        ((uint2 *)(a.record + 1))[atomic_add(&m.uses, 1)] = {(uint32_t)expert, (uint32_t)m.rows_of[expert]};
        if (homes[n]) {
#pragma unroll
            for (int part = 0; part < PARTS_OF_EXPERT; part++)
                a.tables[part * a.routing.experts + expert] = a.base + (size_t)homes[n] * HOME_UNIT + a.part_at[part];
        } else if (a.homes) {
            int miss = atomic_add(&m.misses, 1);
            a.box->missed[miss] = a.state->missed[miss] = expert;
        }
    }
    sync_block();
    if (thread_index() == 0)
        *a.record = {m.uses, m.misses, 0, 0};
    if (!m.misses)
        return;
    if (a.in.data) {
        send_rows(a);
        sync_block();
    }
    if (thread_index() == 0)
        release_to_host(&a.box->asked, signal_of(a.layer, m.misses));
    if (a.receives)
        receive_answer(a, m.misses, &m.answered);
}

DEVICE void receive(const ask_args &a)
{
    await_inputs(a.stamp);
    if (a.record->misses)
        receive_answer(a, a.record->misses, (uint32_t *)shared_memory());
}

DEVICE void add_cpu(const ask_args &a)
{
    layer_record record = *a.record;
    await_inputs(a.stamp);
    if (record.on_cpu) {
        if (thread_index() == 0)
            await_signal(a, &a.box->computed);
        sync_block();
        int fours = a.out_width / 4;
#pragma unroll 2
        for (int n = thread_index(); n < a.rows * fours; n += ASK_THREADS) {
            float4 *sum = (float4 *)((float *)a.out.data + n / fours * a.out.pitch) + n % fours;
            *sum = multiply_add(load_from_host((const float4 *)a.cpu.out + n), a.scale, *sum);
        }
    }
    if (record.misses && thread_index() == 0)
        a.record->took_ns = (uint32_t)min(clock_ns() - a.state->answered_ns, (uint64_t)UINT32_MAX);
}

/* Hands the run's records to the host, and clears them for the next. */
DEVICE void report(const report_args &a)
{
    await_inputs(a.stamp);
#pragma unroll 1
    for (int layer = warp_index(); layer < a.layers; layer += MOST_THREADS / WARP) {
        uint32_t *from = a.records + layer * a.record_words;
        int words = (int)(sizeof(layer_record) / 4 + 2 * from[0]);
#pragma unroll 1
        for (int n = lane_index(); n < words; n += WARP)
            a.to[layer * a.record_words + n] = from[n];
        sync_warp();
        if (lane_index() == 0)
            *(layer_record *)from = {0, 0, 0, 0};
    }
    sync_block();
    if (thread_index() == 0) {
        a.state->arrived = a.state->gave_up = 0;
        release_to_host(&a.box->asked, signal_of(a.layers, 0));
    }
}

KERNEL(ask, ask_args, ASK_THREADS, 1, ask)
KERNEL(receive, ask_args, ASK_THREADS, 1, receive)
KERNEL(add_cpu, ask_args, ASK_THREADS, 1, add_cpu)
KERNEL(report, report_args, MOST_THREADS, 1, report)
