/* An open device, its failures and its memory. */
#include "backend/shader/d3d12/api.h"

#include <stdio.h>
#include <stdlib.h>

bool d3d12_check(HRESULT result, const char *doing, error *err)
{
    const char *cause = NULL;
    switch (result) {
    case E_OUTOFMEMORY:
        return FAIL(err, HEARTH_NO_MEMORY, "the GPU's memory is full (%s): try a lower -c or -ngl", doing);
    case DXGI_ERROR_DEVICE_HUNG:
        cause = "it took longer than Windows allows, and a lower -ub may help";
        break;
    case DXGI_ERROR_DEVICE_RESET:
        cause = "Windows reset it";
        break;
    case DXGI_ERROR_DEVICE_REMOVED:
        cause = "it was removed, or its driver was replaced";
        break;
    case DXGI_ERROR_DRIVER_INTERNAL_ERROR:
        cause = "its driver failed";
        break;
    default:
        return SUCCEEDED(result) ||
               FAIL(err, HEARTH_DEVICE, "Direct3D error %#lx while %s", (unsigned long)result, doing);
    }
    return FAIL(err, HEARTH_DEVICE, "the GPU was lost while %s: %s. Load the model again", doing, cause);
}

/* Whatever the reason, calls only say that the device was removed. */
static HRESULT cause_of(const device *d, HRESULT result)
{
    HRESULT reason = FAILED(result) ? ID3D12Device_GetDeviceRemovedReason(d->handle) : S_OK;
    return FAILED(reason) ? reason : result;
}

bool device_check(device *d, HRESULT result, const char *doing)
{
    error why;
    if (!d3d12_check(cause_of(d, result), doing, &why))
        device_fail(d, &why);
    return SUCCEEDED(result);
}

static bool start(device *d, error *err)
{
    if (!device_core_open(d, err))
        return false;
    D3D12_COMMAND_QUEUE_DESC queue = {D3D12_COMMAND_LIST_TYPE_COMPUTE};
    HRESULT result = adapter_start(d->adapter, &d->handle);
    if (SUCCEEDED(result))
        result = ID3D12Device_CreateCommandQueue(d->handle, &queue, &IID_ID3D12CommandQueue, (void **)&d->queue);
    if (SUCCEEDED(result))
        result = ID3D12Device_CreateFence(d->handle, 0, D3D12_FENCE_FLAG_NONE, &IID_ID3D12Fence, (void **)&d->fence);
    if (SUCCEEDED(result) && FAILED(ID3D12CommandQueue_GetTimestampFrequency(d->queue, &d->ticks_per_second)))
        d->ticks_per_second = 0;
    return d3d12_check(result, "opening the device", err) && pipelines_open(d, err);
}

device *device_open(int index, unsigned allowed, device_info *info, device_traits *traits, error *err)
{
    (void)allowed; /* Direct3D has no features to turn on */
    device *d = calloc(1, sizeof *d);
    if (!d) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    d->adapter = adapter_at(index);
    if (!start(d, err)) {
        device_close(d);
        return NULL;
    }
    *traits = d->adapter->traits;
    traits->has_clock = d->ticks_per_second != 0;
    *info = adapter_describe(d->adapter);
    return d;
}

void device_close(device *d)
{
    if (!d)
        return;
    pipelines_close(d);
    device_core_close(d);
    release(d->fence);
    release(d->queue);
    release(d->handle);
    free(d);
}

size_t device_free_bytes(device *d)
{
    return adapter_describe(d->adapter).free_bytes;
}

/* ---- Memory ---- */

/* The stock heaps that the host can reach are closed to a shader's writes. */
static D3D12_HEAP_PROPERTIES heap_for(const adapter *a, memory_kind kind)
{
    if (kind == MEMORY_DEVICE && !a->info.shares_ram)
        return (D3D12_HEAP_PROPERTIES){D3D12_HEAP_TYPE_DEFAULT};
    bool is_cached = kind == MEMORY_HOST || a->is_coherent;
    return (D3D12_HEAP_PROPERTIES){
        D3D12_HEAP_TYPE_CUSTOM, is_cached ? D3D12_CPU_PAGE_PROPERTY_WRITE_BACK : D3D12_CPU_PAGE_PROPERTY_WRITE_COMBINE,
        D3D12_MEMORY_POOL_L0};
}

/* A buffer is in the common state between lists, and its first use in a list promotes it. */
static HRESULT create(device *d, memory_kind kind, size_t byte_count, buffer *b)
{
    D3D12_HEAP_PROPERTIES heap = heap_for(d->adapter, kind);
    /* Past the budget Windows would move buffers into the host's memory, where they are slow without a word. */
    if (heap.Type == D3D12_HEAP_TYPE_DEFAULT && byte_count > device_free_bytes(d))
        return E_OUTOFMEMORY;
    D3D12_RESOURCE_DESC info = {D3D12_RESOURCE_DIMENSION_BUFFER,
                                .Width = ROUND_UP(byte_count, RANGE_ALIGNMENT),
                                .Height = 1,
                                .DepthOrArraySize = 1,
                                .MipLevels = 1,
                                .SampleDesc.Count = 1,
                                .Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
                                .Flags = D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS};
    HRESULT result =
        ID3D12Device_CreateCommittedResource(d->handle, &heap, D3D12_HEAP_FLAG_NONE, &info, D3D12_RESOURCE_STATE_COMMON,
                                             NULL, &IID_ID3D12Resource, (void **)&b->handle);
    if (SUCCEEDED(result) && heap.Type == D3D12_HEAP_TYPE_CUSTOM)
        result = ID3D12Resource_Map(b->handle, 0, kind == MEMORY_HOST ? NULL : &(D3D12_RANGE){0}, (void **)&b->data);
    return result;
}

buffer *buffer_open(device *d, memory_kind kind, size_t byte_count, error *err)
{
    buffer *b = calloc(1, sizeof *b);
    if (!b) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    char doing[64];
    snprintf(doing, sizeof doing, "allocating %zu MiB%s", DIVIDE_UP(byte_count, (size_t)1 << 20),
             kind == MEMORY_HOST ? " on the host" : "");
    if (d3d12_check(cause_of(d, create(d, kind, byte_count, b)), doing, err))
        return b;
    buffer_close(b);
    return NULL;
}

buffer *buffer_import(device *d, void *memory, size_t byte_count, error *err)
{
    (void)d, (void)memory, (void)byte_count;
    error_set(err, HEARTH_UNSUPPORTED, "Direct3D cannot make a buffer of a part of the host's memory");
    return NULL;
}

void buffer_close(buffer *b)
{
    if (b)
        release(b->handle);
    free(b);
}

uint8_t *buffer_data(buffer *b)
{
    return b->data;
}
