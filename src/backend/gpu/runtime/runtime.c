/* What CUDA's runtime and HIP's do alike, in CUDA's names. */
#include "backend/gpu/runtime/queue.h"

#include <stdio.h>
#include <stdlib.h>

static bool succeeded(cudaError_t code, const char *doing, error *err)
{
    if (code == cudaSuccess)
        return true;
    cudaGetLastError();
    return FAIL(err, code == cudaErrorMemoryAllocation ? HEARTH_NO_MEMORY : HEARTH_DEVICE,
                RUNTIME_NAME " failed in %s: %s", doing, cudaGetErrorString(code));
}

void queue_note(gpu_queue *q, cudaError_t code, const char *doing)
{
    q->failed = q->failed || !succeeded(code, doing, &q->failure);
}

static bool describe(int device, device_info *info, error *err)
{
    struct cudaDeviceProp properties;
    *info = (device_info){.is_gpu = true};
    snprintf(info->name, sizeof info->name, DEVICE_PREFIX "%d", device);
    if (!succeeded(cudaGetDeviceProperties(&properties, device), "reading the device's properties", err))
        return false;
    info->shares_ram = properties.integrated;
    snprintf(info->description, sizeof info->description, "%.100s", properties.name);
    vendor_describe(&properties, info);
    device_set_pci(info, (uint32_t)properties.pciDomainID, (uint32_t)properties.pciBusID,
                   (uint32_t)properties.pciDeviceID);
    return true;
}

bool gpu_read_memory(int device, device_info *info, error *why)
{
    return succeeded(cudaSetDevice(device), "opening the device", why) &&
           succeeded(cudaMemGetInfo(&info->free_bytes, &info->total_bytes), "reading the free memory", why);
}

int gpu_list(device_info *devices, int capacity, error *why)
{
    int count = 0;
    cudaError_t code = cudaGetDeviceCount(&count);
    if (code == cudaErrorNoDevice || (code == cudaSuccess && !count))
        error_set(why, HEARTH_DEVICE, RUNTIME_NAME " finds no device: " NO_DEVICE_ADVICE);
    if (code == cudaErrorNoDevice || !succeeded(code, "looking for devices", why))
        return 0;
    /* One that has failed keeps its number. */
    bool has_usable = false;
    count = MIN(count, capacity);
    for (int device = 0; device < count; device++)
        has_usable |= describe(device, devices + device, why);
    return has_usable ? count : 0;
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
    if (!q->failed) /* else the stream, and a context, would be made on the first device */
        queue_note(q, cudaStreamCreateWithFlags(&q->stream, cudaStreamNonBlocking), "making a stream");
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
    vendor_close(q);
    if (q->stream)
        cudaStreamDestroy(q->stream);
    free(q);
}

void gpu_enter(gpu_queue *q)
{
    queue_note(q, cudaSetDevice(q->device), "opening the device");
}

bool gpu_wait(gpu_queue *q, error *err)
{
    if (q->stream)
        queue_note(q, cudaStreamSynchronize(q->stream), "running kernels");
    return !q->failed || FAIL(err, q->failure.status, "%s", q->failure.message);
}

bool gpu_is_busy(gpu_queue *q)
{
    return cudaStreamQuery(q->stream) == cudaErrorNotReady;
}

gpu_mark *gpu_mark_open(gpu_queue *q)
{
    cudaEvent_t event = NULL;
    queue_note(q, cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    return (gpu_mark *)event;
}

void gpu_mark_close(gpu_mark *mark)
{
    if (mark)
        cudaEventDestroy((cudaEvent_t)mark);
}

void gpu_set_mark(gpu_queue *q, gpu_mark *mark)
{
    queue_note(q, cudaEventRecord((cudaEvent_t)mark, q->stream), "setting an event");
}

void gpu_follow_mark(gpu_queue *q, gpu_mark *mark)
{
    queue_note(q, cudaStreamWaitEvent(q->stream, (cudaEvent_t)mark, 0), "waiting for an event");
}

bool gpu_wait_for_mark(gpu_queue *q, gpu_mark *mark)
{
    queue_note(q, cudaEventSynchronize((cudaEvent_t)mark), "waiting for an event");
    return !q->failed;
}

bool gpu_describe(gpu_queue *q, device_info *info, gpu_properties *properties, error *err)
{
    struct cudaDeviceProp chip;
    return describe(q->device, info, err) && gpu_read_memory(q->device, info, err) &&
           succeeded(cudaGetDeviceProperties(&chip, q->device), "reading the device's properties", err) &&
           vendor_prepare(q, &chip, properties, err);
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
        queue_note(q, cudaMemcpyAsync(to, from, byte_count, cudaMemcpyDefault, q->stream), "copying");
}

void gpu_clear(gpu_queue *q, void *memory, size_t byte_count)
{
    if (!q->failed)
        queue_note(q, cudaMemsetAsync(memory, 0, byte_count, q->stream), "clearing memory");
}

void gpu_record_begin(gpu_queue *q)
{
    queue_note(q, cudaStreamBeginCapture(q->stream, cudaStreamCaptureModeRelaxed), "recording a graph");
}

gpu_graph *gpu_record_end(gpu_queue *q)
{
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t ready = NULL;
    queue_note(q, cudaStreamEndCapture(q->stream, &recorded), "recording a graph");
    if (!q->failed)
        queue_note(q, cudaGraphInstantiate(&ready, recorded, 0), "preparing a graph");
    if (recorded)
        cudaGraphDestroy(recorded);
    return (gpu_graph *)ready;
}

void gpu_replay(gpu_queue *q, gpu_graph *graph)
{
    if (!q->failed)
        queue_note(q, cudaGraphLaunch((cudaGraphExec_t)graph, q->stream), "starting a graph");
}

void gpu_graph_close(gpu_graph *graph)
{
    if (graph)
        cudaGraphExecDestroy((cudaGraphExec_t)graph);
}
