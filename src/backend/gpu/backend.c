/* The GPU backend as the engine sees it, and the life of a program. */
#include "backend/gpu/tiers.h"

#include "base/module.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

enum { PROMPT_ROWS = 2048 };

static void discard(program *p)
{
    if (!p)
        return;

    gpu_enter(p->device->queue);
    if (p->tiers)
        tiers_detach(p);
    gpu_wait(p->device->queue, &(error){0}); /* for the last run's upkeep */
    for (int i = 0; i < MAX_GRAPHS; i++) {
        gpu_graph_close(p->graphs[i].graph);
        gpu_graph_close(p->graphs[i].upkeep);
    }
    gpu_mark_close(p->replied);
    gpu_free(GPU_DEVICE_MEMORY, p->base);
    gpu_free(GPU_HOST_MEMORY, p->message);
    gpu_free(GPU_HOST_MEMORY, p->reply);
    arena_free(&p->memory);
    free(p);
}

static bool measure(backend *b, const plan *steps, const program_limits *limits, memory_need *need, error *err)
{
    program p = {.device = (gpu_backend *)b, .plan = steps, .limits = *limits};
    bool done = program_lay_out(&p, err);
    *need = p.need;
    arena_free(&p.memory);
    return done;
}

static bool allocate(program *p, error *err)
{
    p->known_tables = arena_alloc(&p->memory, p->table_entries, sizeof *p->known_tables);
    if (!p->known_tables)
        return FAIL_NO_MEMORY(err);
    p->base = gpu_allocate(GPU_DEVICE_MEMORY, p->total_bytes, err);
    p->message = p->base ? gpu_allocate(GPU_HOST_MEMORY, program_messages_bytes(p), err) : NULL;
    p->reply = p->message ? gpu_allocate(GPU_HOST_MEMORY, p->reply_bytes, err) : NULL;
    if (!p->reply)
        return false;
    p->replied = gpu_mark_open(p->device->queue);
    gpu_clear(p->device->queue, p->base + p->tables_at, p->table_entries * sizeof *p->known_tables);
    for (int i = 0; i < p->plan->cache_count; i++)
        if (p->plan->caches[i]->is_hint)
            gpu_clear(p->device->queue, p->base + p->caches[i].at, p->caches[i].second_at - p->caches[i].at);
    return gpu_wait(p->device->queue, err);
}

static program *compile(backend *b, const plan *steps, const program_limits *limits, progress report, error *err)
{
    program *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *p = (program){.device = (gpu_backend *)b, .plan = steps, .limits = *limits};
    gpu_enter(p->device->queue);
    if (program_lay_out(p, err) && allocate(p, err) && program_upload(p, report, err) &&
        (!p->tiers || tiers_attach(p, report, err)))
        return p;
    discard(p);
    return NULL;
}

static bool read_bandwidth(backend *b, double *bytes_per_second, error *err)
{
    enum { SWEEPS = 8, MOST_BYTES = 1 << 30 };
    gpu_backend *device = (gpu_backend *)b;
    device_info now;
    gpu_enter(device->queue);
    if (!gpu_describe(device->queue, &now, &device->properties, err))
        return false;
    size_t byte_count = MIN((size_t)MOST_BYTES, now.free_bytes / 2);
    void *memory = gpu_allocate(GPU_DEVICE_MEMORY, byte_count, err);
    if (!memory)
        return false;
    gpu_clear(device->queue, memory, byte_count);
    sweep_args args = {.data = memory, .bytes = byte_count, .sink = memory};
    gpu_launch launch = {&kernel_sweep, {device->properties.processors * 32}, ROW_THREADS, .early = true};
    int64_t best_us = INT64_MAX;
    bool done = true;
    for (int attempt = 0; attempt < 3 && done; attempt++) {
        int64_t start_us = clock_us();
        for (int i = 0; i < SWEEPS; i++)
            gpu_start(device->queue, &launch, &args, sizeof args);
        done = gpu_wait(device->queue, err);
        int64_t took_us = clock_us() - start_us;
        best_us = MIN(best_us, MAX(took_us, 1));
    }
    gpu_free(GPU_DEVICE_MEMORY, memory);
    *bytes_per_second = (double)byte_count * SWEEPS * 1e6 / (double)best_us;
    return done;
}

static bool beat(backend *b, error *err)
{
    gpu_queue *queue = ((gpu_backend *)b)->queue;
    gpu_enter(queue);
    gpu_mark *mark = gpu_mark_open(queue);
    if (mark)
        gpu_set_mark(queue, mark);
    bool done = gpu_wait(queue, err);
    gpu_mark_close(mark);
    return done;
}

static void close_backend(backend *b)
{
    if (b)
        gpu_queue_close(((gpu_backend *)b)->queue);
    free(b);
}

static const char *variant(int device, int index)
{
    (void)device;
    return index != 0 ? NULL : HAS_MMA ? "mma" : "best";
}

static backend *open_backend(const backend_options *options, error *err)
{
    if (options->variant && strcmp(options->variant, variant(0, 0)) != 0) {
        error_set(err, HEARTH_INVALID, "the GPU has no kernels named '%s'", options->variant);
        return NULL;
    }
    gpu_backend *device = malloc(sizeof *device);
    if (!device) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *device = (gpu_backend){.base = {.exact_rows = FEW_ROWS,
                                     .prompt_rows = PROMPT_ROWS,
                                     .needs_whole_tiles = true,
                                     .abilities = ALL_ABILITIES & ~ABILITY_LOOKUP,
                                     .measure = measure,
                                     .compile = compile,
                                     .run = program_run,
                                     .read_output = program_read_output,
                                     .copy_cache = program_copy_cache,
                                     .discard = discard,
                                     .read_bandwidth = read_bandwidth,
                                     .beat = beat,
                                     .close = close_backend},
                            .index = options->index,
                            .queue = gpu_queue_open(options->index, err)};
    if (device->queue && gpu_describe(device->queue, &device->base.device, &device->properties, err))
        return &device->base;
    close_backend(&device->base);
    return NULL;
}

MODULE_EXPORT
const backend_kind hearth_backend_kind = {HEARTH_VERSION, gpu_list, variant, open_backend, gpu_read_memory};
