/* The little that the GPU backend needs from a vendor's runtime. runtime/ implements it, with cuda/ or hip/.
 * Work on a queue runs in order. A queue keeps its first failure and does nothing after it; gpu_wait reports it. */
#pragma once

#include "backend/gpu/kernels/args.h"
#include "plan/backend.h"

typedef struct gpu_queue gpu_queue;

/* out[row][output] = sum of weights[output][input] * in[row][input], both f16 without gaps. */
typedef struct gpu_product {
    const void *weights, *in;
    float *out;
    int inputs, outputs, rows, out_pitch;
} gpu_product;

typedef struct gpu_properties {
    int processors;
    int shared_per_block, shared_per_processor; /* bytes */
    bool overlooks_copies;                      /* a kernel may not see what is copied to the device while it runs */
    void (*multiply)(gpu_queue *q, const gpu_product *product); /* by the vendor's BLAS; NULL for none */
    bool unpacks_cheaply; /* memory is so fast that unpacking weights for `multiply` pays wherever gemm would serve */
} gpu_properties;

/* As in backend_kind. The second makes a context on the device, which lasts as long as the process. */
int gpu_list(device_info *devices, int capacity, error *why);
bool gpu_read_memory(int device, device_info *info, error *why);

/* One thread at a time may use a queue, after gpu_enter. */
gpu_queue *gpu_queue_open(int device, error *err);
void gpu_queue_close(gpu_queue *q);
void gpu_enter(gpu_queue *q);
bool gpu_wait(gpu_queue *q, error *err);
bool gpu_is_busy(gpu_queue *q);

/* A point in a queue's work, for which another queue or the host can wait. */
typedef struct gpu_mark gpu_mark;

gpu_mark *gpu_mark_open(gpu_queue *q); /* NULL if the queue has failed */
void gpu_mark_close(gpu_mark *mark);   /* accepts NULL */
void gpu_set_mark(gpu_queue *q, gpu_mark *mark);
void gpu_follow_mark(gpu_queue *q, gpu_mark *mark);   /* later work waits for where it was last set */
bool gpu_wait_for_mark(gpu_queue *q, gpu_mark *mark); /* false if the queue has failed */

/* Fails if the kernels were not built for this chip. */
bool gpu_describe(gpu_queue *q, device_info *info, gpu_properties *properties, error *err);

typedef enum gpu_memory {
    GPU_DEVICE_MEMORY,
    GPU_HOST_MEMORY, /* pinned, and visible to kernels at the same address */
} gpu_memory;

void *gpu_allocate(gpu_memory kind, size_t byte_count, error *err);
void gpu_free(gpu_memory kind, void *memory); /* accepts NULL */

/* Pins memory that the caller owns. Returns the address at which kernels see it, or NULL. */
const void *gpu_pin(int device, void *memory, size_t byte_count, error *err);
void gpu_unpin(void *memory);

/* In any direction. Host memory that is not pinned may be reused at once. */
void gpu_copy(gpu_queue *q, void *to, const void *from, size_t byte_count);
void gpu_clear(gpu_queue *q, void *memory, size_t byte_count);

typedef struct gpu_launch {
    const gpu_kernel *kernel;
    int grid[3]; /* a 0 counts as 1 */
    int threads, shared_bytes;
    bool early; /* may start while the kernel before it runs, where the chip allows */
} gpu_launch;

void gpu_start(gpu_queue *q, const gpu_launch *launch, void *args, size_t args_bytes);

/* The kernels started between begin and end do not run, but become a graph. NULL if the queue has failed. */
typedef struct gpu_graph gpu_graph;

void gpu_record_begin(gpu_queue *q);
gpu_graph *gpu_record_end(gpu_queue *q);
void gpu_replay(gpu_queue *q, gpu_graph *graph);
void gpu_graph_close(gpu_graph *graph); /* accepts NULL */
