/* The GPU backend's runtime on the emulator: a small chip with four processors. */
#include "backend/gpu/runtime.h"

#include "base/bytes.h"
#include "base/thread.h"
#include "gpu/emulator.h"
#include "quant/half.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256 };

struct gpu_mark {
    bool was_set;
};

struct gpu_graph {
    bytes launches; /* of recorded_launch */
};

typedef struct recorded_launch {
    gpu_launch launch;
    uint64_t args[160];
} recorded_launch;

/* A graph runs on a thread of its own, since it may wait for the host. All else is done at once. */
struct gpu_queue {
    gpu_graph *recording, *replayed;
    thread *player;
    atomic_bool busy;
};

static void finish(gpu_queue *q)
{
    thread_join(q->player);
    q->player = NULL;
}

int gpu_list(device_info *devices, int capacity, error *why)
{
    (void)capacity, (void)why;
    *devices = (device_info){"GPU0", "emulated", .is_gpu = true};
    return 1;
}

bool gpu_read_memory(int device, device_info *info, error *why)
{
    (void)device, (void)why;
    info->total_bytes = info->free_bytes = 16 << 20;
    return true;
}

gpu_queue *gpu_queue_open(int device, error *err)
{
    (void)device, (void)err;
    return calloc(1, sizeof(gpu_queue));
}

void gpu_queue_close(gpu_queue *q)
{
    if (q)
        finish(q);
    free(q);
}

void gpu_enter(gpu_queue *q)
{
    assert(q);
}

bool gpu_wait(gpu_queue *q, error *err)
{
    finish(q);
    return !q->recording || FAIL(err, HEARTH_DEVICE, "waiting while a graph is recorded");
}

bool gpu_is_busy(gpu_queue *q)
{
    return q->busy;
}

gpu_mark *gpu_mark_open(gpu_queue *q)
{
    (void)q;
    return calloc(1, sizeof(gpu_mark));
}

void gpu_mark_close(gpu_mark *mark)
{
    free(mark);
}

void gpu_set_mark(gpu_queue *q, gpu_mark *mark)
{
    assert(!q->recording);
    mark->was_set = true;
}

void gpu_follow_mark(gpu_queue *q, gpu_mark *mark)
{
    assert(!q->recording && mark->was_set);
}

bool gpu_wait_for_mark(gpu_queue *q, gpu_mark *mark)
{
    gpu_follow_mark(q, mark);
    return true;
}

static void multiply(gpu_queue *q, const gpu_product *p)
{
    assert(!q->recording);
    const uint16_t *weights = p->weights, *in = p->in;
    for (size_t r = 0; r < (size_t)p->rows; r++) {
        for (size_t o = 0, inputs = (size_t)p->inputs; o < (size_t)p->outputs; o++) {
            float sum = 0;
            for (size_t i = 0; i < inputs; i++)
                sum += f16_to_float(weights[o * inputs + i]) * f16_to_float(in[r * inputs + i]);
            p->out[r * (size_t)p->out_pitch + o] = sum;
        }
    }
}

bool gpu_describe(gpu_queue *q, device_info *info, gpu_properties *properties, error *err)
{
    (void)q;
    *properties = (gpu_properties){4,
                                   emulated.shared_per_block,
                                   emulated.shared_per_processor,
                                   .overlooks_copies = !HAS_MMA,
                                   .multiply = HAS_MMA ? multiply : NULL,
                                   .unpacks_cheaply = emulated.has_hbm};
    return gpu_list(info, 1, err) && gpu_read_memory(0, info, err);
}

/* Fresh memory is all NaNs, as are the guards on both sides. */
void *gpu_allocate(gpu_memory kind, size_t byte_count, error *err)
{
    (void)kind, (void)err;
    size_t all = ROUND_UP(byte_count, GUARD_BYTES) + 3 * (size_t)GUARD_BYTES;
    uint8_t *start = aligned_alloc(GUARD_BYTES, all);
    assert(start);
    memset(start, 0xff, all);
    memcpy(start, &byte_count, sizeof byte_count);
    return start + 2 * (size_t)GUARD_BYTES;
}

void gpu_free(gpu_memory kind, void *memory)
{
    (void)kind;
    if (!memory)
        return;
    uint8_t *start = (uint8_t *)memory - 2 * (size_t)GUARD_BYTES;
    size_t byte_count;
    memcpy(&byte_count, start, sizeof byte_count);
    for (size_t i = 0; i < GUARD_BYTES; i++)
        assert(start[GUARD_BYTES + i] == 0xff && ((uint8_t *)memory)[byte_count + i] == 0xff);
    free(start);
}

const void *gpu_pin(int device, void *memory, size_t byte_count, error *err)
{
    (void)device, (void)byte_count, (void)err;
    return memory;
}

void gpu_unpin(void *memory)
{
    assert(memory);
}

void gpu_copy(gpu_queue *q, void *to, const void *from, size_t byte_count)
{
    assert(!q->recording);
    finish(q);
    memcpy(to, from, byte_count);
}

void gpu_clear(gpu_queue *q, void *memory, size_t byte_count)
{
    assert(!q->recording);
    finish(q);
    memset(memory, 0, byte_count);
}

static void run(const recorded_launch *r)
{
    void (*kernel)(const void *);
    memcpy(&kernel, &r->launch.kernel->function, sizeof kernel);
    emulator_run(kernel, r->args, r->launch.grid, r->launch.threads, r->launch.shared_bytes);
}

void gpu_start(gpu_queue *q, const gpu_launch *launch, void *args, size_t args_bytes)
{
    recorded_launch r = {*launch};
    assert(args_bytes <= sizeof r.args);
    memcpy(r.args, args, args_bytes);
    finish(q);
    if (q->recording)
        bytes_append(&q->recording->launches, &r, sizeof r);
    else
        run(&r);
}

void gpu_record_begin(gpu_queue *q)
{
    q->recording = calloc(1, sizeof *q->recording);
}

gpu_graph *gpu_record_end(gpu_queue *q)
{
    gpu_graph *graph = q->recording;
    q->recording = NULL;
    return graph;
}

static void play(void *context)
{
    gpu_queue *q = context;
    for (size_t at = 0; at < q->replayed->launches.length; at += sizeof(recorded_launch))
        run((const recorded_launch *)(const void *)(q->replayed->launches.data + at));
    q->busy = false;
}

void gpu_replay(gpu_queue *q, gpu_graph *graph)
{
    assert(!q->recording && !graph->launches.failed);
    finish(q);
    q->replayed = graph;
    q->busy = true;
    q->player = thread_start(play, q, NULL);
    assert(q->player);
}

void gpu_graph_close(gpu_graph *graph)
{
    if (graph)
        bytes_free(&graph->launches);
    free(graph);
}
