/* Command lists. Each has its own allocator and views, so that different threads may use different lists. Direct3D
 * finishes each submission before it starts the next, so a list needs no barrier at either end. */
#include "backend/shader/d3d12/api.h"

#include <stdlib.h>

enum {
    SPIN_US = 30000,                     /* a thread that sleeps on a fence wakes too late for a decode step */
    TABLE_VIEWS = SLOTS + MOST_BANKS,    /* of one dispatch */
    FIRST_HEAP_VIEWS = 32 * TABLE_VIEWS, /* each later heap is larger, since a change of heaps may drain the GPU */
    MOST_HEAP_VIEWS = 2048 * TABLE_VIEWS,
    CLEAR_BYTES = 8 << 20, /* drivers clear with one dispatch, whose grid has a limit */
};

/* Both addresses of a view in a heap that shaders see. */
typedef struct view_place {
    D3D12_CPU_DESCRIPTOR_HANDLE on_host;
    D3D12_GPU_DESCRIPTOR_HANDLE on_device;
} view_place;

struct command_list {
    device *owner;
    ID3D12CommandAllocator *allocator;
    ID3D12GraphicsCommandList *commands;
    bool is_recording;
    HANDLE has_run;
    uint64_t submission; /* 0 unless it may be running */

    bytes heaps; /* of ID3D12DescriptorHeap pointers */
    view_place next_view;
    UINT view_bytes, heap_views, views_left;

    ID3D12QueryHeap *stamps;
    buffer *ticks;
    UINT stamp_count; /* that have been recorded */
};

static bool is_well(const command_list *list)
{
    return list && !list->owner->core.failed;
}

static bool check(const command_list *list, HRESULT result)
{
    return device_check(list->owner, result, "recording commands");
}

static bool create_stamps(command_list *list, UINT count)
{
    device *d = list->owner;
    error why;
    list->ticks = buffer_open(d, MEMORY_HOST, count * sizeof(uint64_t), &why);
    if (!list->ticks)
        device_fail(d, &why);
    D3D12_QUERY_HEAP_DESC info = {D3D12_QUERY_HEAP_TYPE_TIMESTAMP, count};
    return list->ticks &&
           check(list, ID3D12Device_CreateQueryHeap(d->handle, &info, &IID_ID3D12QueryHeap, (void **)&list->stamps));
}

static bool create(command_list *list, UINT stamps)
{
    const device *d = list->owner;
    const D3D12_COMMAND_LIST_TYPE type = D3D12_COMMAND_LIST_TYPE_COMPUTE;
    list->view_bytes = ID3D12Device_GetDescriptorHandleIncrementSize(d->handle, D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV);
    list->has_run = CreateEventW(NULL, FALSE, FALSE, NULL);
    return check(list, list->has_run ? S_OK : HRESULT_FROM_WIN32(GetLastError())) &&
           check(list, ID3D12Device_CreateCommandAllocator(d->handle, type, &IID_ID3D12CommandAllocator,
                                                           (void **)&list->allocator)) &&
           check(list, ID3D12Device_CreateCommandList(d->handle, 0, type, list->allocator, NULL,
                                                      &IID_ID3D12GraphicsCommandList, (void **)&list->commands)) &&
           (!stamps || !d->ticks_per_second || create_stamps(list, stamps));
}

command_list *list_open(device *d, queue_kind queue, int stamps)
{
    (void)queue;
    command_list *list = d->core.failed ? NULL : calloc(1, sizeof *list);
    if (!list) {
        device_fail(d, &(error){HEARTH_NO_MEMORY, "out of memory while recording commands"});
        return NULL;
    }
    list->owner = d;
    list->is_recording = true;
    if (create(list, (UINT)stamps))
        return list;
    list_close(list);
    return NULL;
}

void list_restart(command_list *list)
{
    list_wait(list);
    if (is_well(list) && list->is_recording)
        list_end(list);
    if (is_well(list) && check(list, ID3D12CommandAllocator_Reset(list->allocator)))
        list->is_recording = check(list, ID3D12GraphicsCommandList_Reset(list->commands, list->allocator, NULL));
}

void list_close(command_list *list)
{
    if (!list)
        return;
    list_wait(list);
    release(list->commands);
    release(list->allocator);
    release(list->stamps);
    buffer_close(list->ticks);
    void **heaps = (void *)list->heaps.data;
    for (size_t i = 0; i < list->heaps.length / sizeof *heaps; i++)
        release(heaps[i]);
    bytes_free(&list->heaps);
    if (list->has_run)
        CloseHandle(list->has_run);
    free(list);
}

/* ---- Views ---- */

/* The list owns it. */
static ID3D12DescriptorHeap *add_heap(command_list *list, UINT views, D3D12_DESCRIPTOR_HEAP_FLAGS flags)
{
    D3D12_DESCRIPTOR_HEAP_DESC info = {D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, views, flags};
    void *heap = NULL;
    if (!check(list, ID3D12Device_CreateDescriptorHeap(list->owner->handle, &info, &IID_ID3D12DescriptorHeap, &heap)))
        return NULL;
    bytes_append(&list->heaps, &heap, sizeof heap);
    if (check(list, list->heaps.failed ? E_OUTOFMEMORY : S_OK))
        return heap;
    release(heap);
    return NULL;
}

static bool take_views(command_list *list, UINT count, view_place *first)
{
    if (list->views_left < count) {
        list->heap_views = MIN(MAX(4 * list->heap_views, (UINT)FIRST_HEAP_VIEWS), (UINT)MOST_HEAP_VIEWS);
        ID3D12DescriptorHeap *heap = add_heap(list, list->heap_views, D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE);
        if (!heap)
            return false;
        ID3D12GraphicsCommandList_SetDescriptorHeaps(list->commands, 1, &heap);
        ID3D12GraphicsCommandList_SetComputeRootSignature(list->commands, list->owner->root);
        heap->lpVtbl->GetCPUDescriptorHandleForHeapStart(heap, &list->next_view.on_host);
        heap->lpVtbl->GetGPUDescriptorHandleForHeapStart(heap, &list->next_view.on_device);
        list->views_left = list->heap_views;
    }
    *first = list->next_view;
    list->next_view.on_host.ptr += (size_t)count * list->view_bytes;
    list->next_view.on_device.ptr += (size_t)count * list->view_bytes;
    list->views_left -= count;
    return true;
}

static void write_view(const command_list *list, range r, D3D12_CPU_DESCRIPTOR_HANDLE where)
{
    D3D12_UNORDERED_ACCESS_VIEW_DESC info = {
        DXGI_FORMAT_R32_TYPELESS, D3D12_UAV_DIMENSION_BUFFER,
        .Buffer = {r.bytes ? r.at / 4 : 0, (UINT)DIVIDE_UP(r.bytes, 4), .Flags = D3D12_BUFFER_UAV_FLAG_RAW}};
    ID3D12Device_CreateUnorderedAccessView(list->owner->handle, r.bytes ? r.buffer->handle : NULL, NULL, &info, where);
}

/* ---- Commands ---- */

void list_dispatch(command_list *list, const device_dispatch *what)
{
    view_place table;
    ID3D12PipelineState *pipeline = is_well(list) ? pipeline_for(list->owner, &what->pipeline) : NULL;
    if (!pipeline || !take_views(list, TABLE_VIEWS, &table))
        return;
    for (int i = 0; i < TABLE_VIEWS; i++, table.on_host.ptr += list->view_bytes)
        write_view(list, i < SLOTS ? what->slots[i] : what->banks[i - SLOTS], table.on_host);
    ID3D12GraphicsCommandList_SetPipelineState(list->commands, pipeline);
    ID3D12GraphicsCommandList_SetComputeRootDescriptorTable(list->commands, ROOT_RANGES, table.on_device);
    ID3D12GraphicsCommandList_SetComputeRoot32BitConstants(list->commands, ROOT_ARGS, (UINT)what->args_bytes / 4,
                                                           what->args, 0);
    ID3D12GraphicsCommandList_Dispatch(list->commands, (UINT)what->grid[0], (UINT)what->grid[1], (UINT)what->grid[2]);
}

void list_copy(command_list *list, range to, range from)
{
    if (is_well(list))
        ID3D12GraphicsCommandList_CopyBufferRegion(list->commands, to.buffer->handle, to.at, from.buffer->handle,
                                                   from.at, from.bytes);
}

/* A clear takes its view twice: from the heap that shaders see, and from one that they do not. */
void list_clear(command_list *list, range what)
{
    UINT count = (UINT)DIVIDE_UP(what.bytes, CLEAR_BYTES);
    ID3D12DescriptorHeap *hidden = is_well(list) ? add_heap(list, count, D3D12_DESCRIPTOR_HEAP_FLAG_NONE) : NULL;
    if (!hidden)
        return;
    D3D12_CPU_DESCRIPTOR_HANDLE twin;
    hidden->lpVtbl->GetCPUDescriptorHandleForHeapStart(hidden, &twin);
    view_place view;
    for (size_t at = 0; at < what.bytes && take_views(list, 1, &view); at += CLEAR_BYTES) {
        range part = {what.buffer, what.at + at, MIN(what.bytes - at, (size_t)CLEAR_BYTES)};
        write_view(list, part, view.on_host);
        write_view(list, part, twin);
        ID3D12GraphicsCommandList_ClearUnorderedAccessViewUint(list->commands, view.on_device, twin,
                                                               what.buffer->handle, (UINT[4]){0}, 0, NULL);
        twin.ptr += list->view_bytes;
    }
}

void list_barrier(command_list *list)
{
    D3D12_RESOURCE_BARRIER for_all = {D3D12_RESOURCE_BARRIER_TYPE_UAV};
    if (is_well(list))
        ID3D12GraphicsCommandList_ResourceBarrier(list->commands, 1, &for_all);
}

void list_stamp(command_list *list, int index)
{
    if (!is_well(list) || !list->stamps)
        return;
    ID3D12GraphicsCommandList_EndQuery(list->commands, list->stamps, D3D12_QUERY_TYPE_TIMESTAMP, (UINT)index);
    list->stamp_count = MAX(list->stamp_count, (UINT)index + 1);
}

void list_end(command_list *list)
{
    if (!is_well(list))
        return;
    if (list->stamp_count)
        ID3D12GraphicsCommandList_ResolveQueryData(list->commands, list->stamps, D3D12_QUERY_TYPE_TIMESTAMP, 0,
                                                   list->stamp_count, list->ticks->handle, 0);
    check(list, ID3D12GraphicsCommandList_Close(list->commands));
    list->is_recording = false;
}

/* ---- Running ---- */

void list_submit(command_list *list)
{
    if (!is_well(list))
        return;
    device *d = list->owner;
    ID3D12CommandList *commands = (ID3D12CommandList *)list->commands;
    monitor_lock(d->core.lock);
    uint64_t number = ++d->submissions;
    ID3D12CommandQueue_ExecuteCommandLists(d->queue, 1, &commands);
    HRESULT result = ID3D12CommandQueue_Signal(d->queue, d->fence, number);
    monitor_unlock(d->core.lock);
    list->submission = device_check(d, result, "submitting work") ? number : 0;
}

/* The fence of a lost device jumps to its highest value. */
void list_wait(command_list *list)
{
    if (!list || !list->submission)
        return;
    device *d = list->owner;
    int64_t sleep_at_us = d->adapter->traits.is_software ? 0 : clock_us() + SPIN_US;
    HRESULT result = S_OK;
    while (SUCCEEDED(result) && ID3D12Fence_GetCompletedValue(d->fence) < list->submission) {
        if (clock_us() < sleep_at_us)
            thread_give_way();
        else if (SUCCEEDED(result = ID3D12Fence_SetEventOnCompletion(d->fence, list->submission, list->has_run)))
            WaitForSingleObject(list->has_run, INFINITE);
    }
    device_check(d, FAILED(result) ? result : ID3D12Device_GetDeviceRemovedReason(d->handle), "running the model");
    list->submission = 0;
}

bool list_read_stamp(command_list *list, int index, double *us)
{
    if (!is_well(list) || (UINT)index + 1 >= list->stamp_count)
        return false;
    const uint64_t *ticks = (const void *)buffer_data(list->ticks);
    *us = (double)(ticks[index + 1] - ticks[index]) * 1e6 / (double)list->owner->ticks_per_second;
    return true;
}
