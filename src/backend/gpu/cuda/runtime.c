#include "backend/gpu/runtime.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_KERNELS = 128 };

struct gpu_queue {
    int device, shared_per_block;
    bool starts_early; /* the kernels that were loaded wait for their inputs themselves */
    cudaStream_t stream;
    cublasHandle_t blas; /* made on first use: it takes a moment, and short chats never need it */
    const gpu_kernel *known[MAX_KERNELS];
    int known_count;
    bool failed;
    error failure;
};

static bool succeeded(cudaError_t code, const char *doing, error *err)
{
    if (code == cudaSuccess)
        return true;
    cudaGetLastError();
    return FAIL(err, code == cudaErrorMemoryAllocation ? HEARTH_NO_MEMORY : HEARTH_DEVICE, "CUDA failed in %s: %s",
                doing, cudaGetErrorString(code));
}

static void note(gpu_queue *q, cudaError_t code, const char *doing)
{
    q->failed = q->failed || !succeeded(code, doing, &q->failure);
}

static bool describe(int device, device_info *info, error *err)
{
    struct cudaDeviceProp properties;
    *info = (device_info){.is_gpu = true};
    if (!succeeded(cudaGetDeviceProperties(&properties, device), "reading the device's properties", err))
        return false;
    info->shares_ram = properties.integrated;
    snprintf(info->name, sizeof info->name, "CUDA%d", device);
    snprintf(info->description, sizeof info->description, "%.100s", properties.name);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    snprintf(info->driver, sizeof info->driver, "for CUDA %d.%d", driver / 1000, driver % 1000 / 10);
    snprintf(info->features, sizeof info->features, "compute capability %d.%d", properties.major, properties.minor);
    device_set_pci(info, (uint32_t)properties.pciDomainID, (uint32_t)properties.pciBusID,
                   (uint32_t)properties.pciDeviceID);
    return succeeded(cudaSetDevice(device), "opening the device", err) &&
           succeeded(cudaMemGetInfo(&info->free_bytes, &info->total_bytes), "reading the free memory", err);
}

int gpu_list(device_info *devices, int capacity, error *why)
{
    int count = 0;
    if (!succeeded(cudaGetDeviceCount(&count), "looking for devices", why))
        return 0;
    for (int device = 0; device < count; device++)
        if (device == capacity || !describe(device, devices + device, why))
            return device;
    return count;
}

gpu_queue *gpu_queue_open(int device, error *err)
{
    gpu_queue *q = calloc(1, sizeof *q);
    if (!q) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    q->device = device;
    gpu_enter(q);
    note(q, cudaStreamCreateWithFlags(&q->stream, cudaStreamNonBlocking), "making a stream");
    if (gpu_wait(q, err))
        return q;
    gpu_queue_close(q);
    return NULL;
}

void gpu_queue_close(gpu_queue *q)
{
    if (!q)
        return;
    gpu_enter(q);
    if (q->blas)
        cublasDestroy(q->blas);
    if (q->stream)
        cudaStreamDestroy(q->stream);
    free(q);
}

void gpu_enter(gpu_queue *q)
{
    note(q, cudaSetDevice(q->device), "opening the device");
}

bool gpu_wait(gpu_queue *q, error *err)
{
    if (q->stream)
        note(q, cudaStreamSynchronize(q->stream), "running kernels");
    return !q->failed || FAIL(err, q->failure.status, "%s", q->failure.message);
}

bool gpu_is_busy(gpu_queue *q)
{
    return cudaStreamQuery(q->stream) == cudaErrorNotReady;
}

gpu_mark *gpu_mark_open(gpu_queue *q)
{
    cudaEvent_t event = NULL;
    note(q, cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    return (gpu_mark *)event;
}

void gpu_mark_close(gpu_mark *mark)
{
    if (mark)
        cudaEventDestroy((cudaEvent_t)mark);
}

void gpu_set_mark(gpu_queue *q, gpu_mark *mark)
{
    note(q, cudaEventRecord((cudaEvent_t)mark, q->stream), "setting an event");
}

void gpu_follow_mark(gpu_queue *q, gpu_mark *mark)
{
    note(q, cudaStreamWaitEvent(q->stream, (cudaEvent_t)mark, 0), "waiting for an event");
}

bool gpu_wait_for_mark(gpu_queue *q, gpu_mark *mark)
{
    note(q, cudaEventSynchronize((cudaEvent_t)mark), "waiting for an event");
    return !q->failed;
}

bool gpu_describe(gpu_queue *q, device_info *info, gpu_properties *properties, error *err)
{
    struct cudaDeviceProp chip;
    struct cudaFuncAttributes loaded;
    if (!describe(q->device, info, err) ||
        !succeeded(cudaGetDeviceProperties(&chip, q->device), "reading the device's properties", err))
        return false;
    if (cudaFuncGetAttributes(&loaded, kernel_copy.function) != cudaSuccess) {
        cudaGetLastError();
        return FAIL(err, HEARTH_UNSUPPORTED,
                    "this build has no kernels for %s; build with -DCMAKE_CUDA_ARCHITECTURES=%d%d", info->description,
                    chip.major, chip.minor);
    }
    *properties = (gpu_properties){chip.multiProcessorCount, (int)chip.sharedMemPerBlockOptin,
                                   (int)chip.sharedMemPerMultiprocessor};
    q->starts_early = loaded.ptxVersion >= 90;
#ifdef HEARTH_CUDA_PORTABLE /* behave as the oldest supported chip, compute capability 7.5 */
    properties->shared_per_block = properties->shared_per_processor = 64 << 10;
    q->starts_early = false;
#endif
    q->shared_per_block = properties->shared_per_block;
    return true;
}

void *gpu_allocate(gpu_memory kind, size_t byte_count, error *err)
{
    void *memory = NULL;
    cudaError_t code = kind == GPU_HOST_MEMORY ? cudaHostAlloc(&memory, MAX(byte_count, 1), cudaHostAllocMapped)
                                               : cudaMalloc(&memory, MAX(byte_count, 1));
    char doing[64];
    snprintf(doing, sizeof doing, "taking %zu MiB of %s memory", DIVIDE_UP(byte_count, 1u << 20),
             kind == GPU_HOST_MEMORY ? "pinned" : "video");
    return succeeded(code, doing, err) ? memory : NULL;
}

void gpu_free(gpu_memory kind, void *memory)
{
    if (memory && kind == GPU_HOST_MEMORY)
        cudaFreeHost(memory);
    else if (memory)
        cudaFree(memory);
}

const void *gpu_pin(int device, void *memory, size_t byte_count, error *err)
{
    void *view = NULL;
    char doing[64];
    snprintf(doing, sizeof doing, "pinning %zu MiB of host memory", DIVIDE_UP(byte_count, 1u << 20));
    if (succeeded(cudaSetDevice(device), "opening the device", err) &&
        succeeded(cudaHostRegister(memory, byte_count, cudaHostRegisterMapped | cudaHostRegisterPortable), doing,
                  err) &&
        !succeeded(cudaHostGetDevicePointer(&view, memory, 0), doing, err))
        gpu_unpin(memory);
    return view;
}

void gpu_unpin(void *memory)
{
    cudaHostUnregister(memory);
}

void gpu_copy(gpu_queue *q, void *to, const void *from, size_t byte_count)
{
    if (!q->failed)
        note(q, cudaMemcpyAsync(to, from, byte_count, cudaMemcpyDefault, q->stream), "copying");
}

void gpu_clear(gpu_queue *q, void *memory, size_t byte_count)
{
    if (!q->failed)
        note(q, cudaMemsetAsync(memory, 0, byte_count, q->stream), "clearing memory");
}

/* Every kernel gets the same split of shared memory and L1 cache: kernels that differ in it cannot overlap. */
static void introduce(gpu_queue *q, const gpu_kernel *kernel)
{
    for (int i = 0; i < q->known_count; i++)
        if (q->known[i] == kernel)
            return;
    note(q, cudaFuncSetAttribute(kernel->function, cudaFuncAttributeMaxDynamicSharedMemorySize, q->shared_per_block),
         kernel->name);
    note(q, cudaFuncSetAttribute(kernel->function, cudaFuncAttributePreferredSharedMemoryCarveout, 100), kernel->name);
    if (q->known_count < MAX_KERNELS)
        q->known[q->known_count++] = kernel;
}

void gpu_start(gpu_queue *q, const gpu_launch *launch, void *args, size_t args_bytes)
{
    (void)args_bytes;
    introduce(q, launch->kernel);
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
    const int *grid = launch->grid;
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)MAX(grid[0], 1), (unsigned)MAX(grid[1], 1), (unsigned)MAX(grid[2], 1)},
        .blockDim = {(unsigned)launch->threads, 1, 1},
        .dynamicSmemBytes = (size_t)launch->shared_bytes,
        .stream = q->stream,
        .attrs = &early,
        .numAttrs = launch->early && q->starts_early,
    };
    if (!q->failed)
        note(q, cudaLaunchKernelExC(&config, launch->kernel->function, &args), launch->kernel->name);
}

static bool blas_succeeded(gpu_queue *q, cublasStatus_t code)
{
    if (code != CUBLAS_STATUS_SUCCESS) {
        q->failed = true;
        error_set(&q->failure, HEARTH_DEVICE, "cuBLAS failed: %s", cublasGetStatusString(code));
    }
    return !q->failed;
}

void gpu_multiply(gpu_queue *q, const gpu_product *p)
{
    if (q->failed)
        return;
    if (!q->blas &&
        !(blas_succeeded(q, cublasCreate(&q->blas)) && blas_succeeded(q, cublasSetStream(q->blas, q->stream))))
        return;
    const float one = 1, zero = 0;
    blas_succeeded(q, cublasGemmEx(q->blas, CUBLAS_OP_T, CUBLAS_OP_N, p->outputs, p->rows, p->inputs, &one, p->weights,
                                   CUDA_R_16F, p->inputs, p->in, CUDA_R_16F, p->inputs, &zero, p->out, CUDA_R_32F,
                                   p->out_pitch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void gpu_record_begin(gpu_queue *q)
{
    note(q, cudaStreamBeginCapture(q->stream, cudaStreamCaptureModeRelaxed), "recording a graph");
}

gpu_graph *gpu_record_end(gpu_queue *q)
{
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t ready = NULL;
    note(q, cudaStreamEndCapture(q->stream, &recorded), "recording a graph");
    if (!q->failed)
        note(q, cudaGraphInstantiate(&ready, recorded, 0), "preparing a graph");
    if (recorded)
        cudaGraphDestroy(recorded);
    return (gpu_graph *)ready;
}

void gpu_replay(gpu_queue *q, gpu_graph *graph)
{
    if (!q->failed)
        note(q, cudaGraphLaunch((cudaGraphExec_t)graph, q->stream), "starting a graph");
}

void gpu_graph_close(gpu_graph *graph)
{
    if (graph)
        cudaGraphExecDestroy((cudaGraphExec_t)graph);
}
