/* Stands in for d3d12.dll: passes every call on to the system's, and changes some answers. STAND_IN lists which:
 *
 *   proton   the calls go to vkd3d-proton's d3d12.dll instead, which lies beside it as proton_d3d12.dll
 *   card     the device does not share the RAM
 *   windows  the process cannot tell that it runs under Wine
 *   model6   the device has Shader Model 6.6, with waves of 32 and 64. It takes signed DXIL only, and runs none of it
 *   lost=N   the device hangs in its submission number N
 *   full=N   there is no memory for its buffer number N, or any later one
 *
 * It prints the name of each pipeline, and at the end how often some calls were made. */
#define COBJMACROS
#define INITGUID
#include <d3d12.h>
#include <d3dcompiler.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The system's own tables, as they were. */
static ID3D12DeviceVtbl device_calls;
static ID3D12CommandQueueVtbl queue_calls;
static ID3D12GraphicsCommandListVtbl list_calls;

static atomic_long submissions, buffers, card_buffers, dispatches, barriers;

static const char *option(const char *name)
{
    const char *all = getenv("STAND_IN"), *found = all ? strstr(all, name) : NULL;
    return found ? found + strlen(name) : NULL;
}

static bool has_reached(const char *name, long count)
{
    const char *number = option(name);
    return number && count >= strtol(number, NULL, 10);
}

static void overwrite(const void *place, const void *with, size_t byte_count)
{
    DWORD before;
    VirtualProtect((void *)place, byte_count, PAGE_EXECUTE_READWRITE, &before);
    memcpy((void *)place, with, byte_count);
}

/* In the table that all objects of this kind share. */
#define REPLACE(object, call, with) overwrite(&(object)->lpVtbl->call, &(void *){(void *)(with)}, sizeof(void *))

static void WINAPI execute(ID3D12CommandQueue *queue, UINT count, ID3D12CommandList *const *lists)
{
    if (!has_reached("lost=", ++submissions))
        queue_calls.ExecuteCommandLists(queue, count, lists);
}

static HRESULT WINAPI removed_reason(ID3D12Device *device)
{
    return has_reached("lost=", submissions) ? DXGI_ERROR_DEVICE_HUNG : device_calls.GetDeviceRemovedReason(device);
}

static HRESULT WINAPI create_buffer(ID3D12Device *device, const D3D12_HEAP_PROPERTIES *heap, D3D12_HEAP_FLAGS flags,
                                    const D3D12_RESOURCE_DESC *about, D3D12_RESOURCE_STATES state,
                                    const D3D12_CLEAR_VALUE *clear, REFIID id, void **made)
{
    if (has_reached("lost=", submissions))
        return DXGI_ERROR_DEVICE_REMOVED;
    if (has_reached("full=", ++buffers))
        return E_OUTOFMEMORY;
    card_buffers += heap->Type == D3D12_HEAP_TYPE_DEFAULT;
    return device_calls.CreateCommittedResource(device, heap, flags, about, state, clear, id, made);
}

static void WINAPI dispatch(ID3D12GraphicsCommandList *list, UINT x, UINT y, UINT z)
{
    dispatches++;
    if (!option("model6"))
        list_calls.Dispatch(list, x, y, z);
}

static void WINAPI barrier(ID3D12GraphicsCommandList *list, UINT count, const D3D12_RESOURCE_BARRIER *all)
{
    barriers++;
    list_calls.ResourceBarrier(list, count, all);
}

static HRESULT WINAPI check_feature(ID3D12Device *device, D3D12_FEATURE feature, void *answer, UINT byte_count)
{
    if (option("model6") && feature == D3D12_FEATURE_SHADER_MODEL) {
        *(D3D12_FEATURE_DATA_SHADER_MODEL *)answer = (D3D12_FEATURE_DATA_SHADER_MODEL){(D3D_SHADER_MODEL)0x66};
        return S_OK;
    }
    if (option("model6") && feature == D3D12_FEATURE_D3D12_OPTIONS1) {
        *(D3D12_FEATURE_DATA_D3D12_OPTIONS1 *)answer = (D3D12_FEATURE_DATA_D3D12_OPTIONS1){TRUE, 32, 64, 2048};
        return S_OK;
    }
    if (option("card") && feature == D3D12_FEATURE_ARCHITECTURE) {
        *(D3D12_FEATURE_DATA_ARCHITECTURE *)answer = (D3D12_FEATURE_DATA_ARCHITECTURE){0};
        return S_OK;
    }
    return device_calls.CheckFeatureSupport(device, feature, answer, byte_count);
}

static HRESULT WINAPI print_name(ID3D12PipelineState *pipeline, const WCHAR *name)
{
    (void)pipeline;
    char line[160];
    snprintf(line, sizeof line, "pipeline %ls\n", name);
    DWORD written; /* at once, since several threads make pipelines */
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), line, (DWORD)strlen(line), &written, NULL);
    return S_OK;
}

/* A container: a tag, a signature of 16 bytes, and from byte 28 the number of its parts and where each begins. */
static bool is_signed_dxil(const D3D12_SHADER_BYTECODE *code)
{
    const UINT *words = code->pShaderBytecode;
    bool has_dxil = false;
    for (UINT part = 0; part < words[7]; part++)
        has_dxil |= memcmp((const char *)words + words[8 + part], "DXIL", 4) == 0;
    return has_dxil && (words[1] | words[2] | words[3] | words[4]);
}

static HRESULT create_empty_pipeline(ID3D12Device *device, ID3D12RootSignature *root, REFIID id, void **made)
{
    static const char text[] = "[numthreads(1, 1, 1)] void main() {}";
    ID3DBlob *code = NULL;
    HRESULT result = D3DCompile(text, strlen(text), "empty", NULL, NULL, "main", "cs_5_0", 0, 0, &code, NULL);
    if (FAILED(result))
        return result;
    D3D12_COMPUTE_PIPELINE_STATE_DESC about = {root,
                                               {ID3D10Blob_GetBufferPointer(code), ID3D10Blob_GetBufferSize(code)}};
    result = device_calls.CreateComputePipelineState(device, &about, id, made);
    ID3D10Blob_Release(code);
    return result;
}

static HRESULT WINAPI create_pipeline(ID3D12Device *device, const D3D12_COMPUTE_PIPELINE_STATE_DESC *about, REFIID id,
                                      void **made)
{
    if (has_reached("lost=", submissions))
        return DXGI_ERROR_DEVICE_REMOVED;
    HRESULT result = !option("model6")            ? device_calls.CreateComputePipelineState(device, about, id, made)
                     : is_signed_dxil(&about->CS) ? create_empty_pipeline(device, about->pRootSignature, id, made)
                                                  : E_INVALIDARG;
    if (SUCCEEDED(result))
        REPLACE((ID3D12PipelineState *)*made, SetName, print_name);
    return result;
}

/* Makes an object of each kind, to find its table. */
static void replace_calls(ID3D12Device *device)
{
    const D3D12_COMMAND_LIST_TYPE type = D3D12_COMMAND_LIST_TYPE_COMPUTE;
    ID3D12CommandQueue *queue = NULL;
    ID3D12CommandAllocator *allocator = NULL;
    ID3D12GraphicsCommandList *list = NULL;
    ID3D12Device_CreateCommandQueue(device, &(D3D12_COMMAND_QUEUE_DESC){type}, &IID_ID3D12CommandQueue,
                                    (void **)&queue);
    ID3D12Device_CreateCommandAllocator(device, type, &IID_ID3D12CommandAllocator, (void **)&allocator);
    ID3D12Device_CreateCommandList(device, 0, type, allocator, NULL, &IID_ID3D12GraphicsCommandList, (void **)&list);
    device_calls = *device->lpVtbl;
    queue_calls = *queue->lpVtbl;
    list_calls = *list->lpVtbl;
    REPLACE(device, GetDeviceRemovedReason, removed_reason);
    REPLACE(device, CreateCommittedResource, create_buffer);
    REPLACE(device, CheckFeatureSupport, check_feature);
    REPLACE(device, CreateComputePipelineState, create_pipeline);
    REPLACE(queue, ExecuteCommandLists, execute);
    REPLACE(list, Dispatch, dispatch);
    REPLACE(list, ResourceBarrier, barrier);
    ID3D12GraphicsCommandList_Release(list);
    ID3D12CommandAllocator_Release(allocator);
    ID3D12CommandQueue_Release(queue);
}

/* Misspells the name by which programs know Wine, in this process's view of ntdll. The names stay sorted. */
static void hide_wine(void)
{
    const char *base = (const char *)GetModuleHandleW(L"ntdll.dll");
    const IMAGE_NT_HEADERS *headers = (const void *)(base + ((const IMAGE_DOS_HEADER *)base)->e_lfanew);
    const IMAGE_EXPORT_DIRECTORY *exports =
        (const void *)(base + headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_EXPORT].VirtualAddress);
    const DWORD *names = (const void *)(base + exports->AddressOfNames);
    for (DWORD i = 0; i < exports->NumberOfNames; i++)
        if (strcmp(base + names[i], "wine_get_version") == 0)
            overwrite(base + names[i], "wine_get_versiom", sizeof "wine_get_version");
}

static void *system_call(const char *name)
{
    const WCHAR *library = option("proton") ? L"proton_d3d12.dll" : L"C:\\windows\\system32\\d3d12.dll";
    return (void *)GetProcAddress(LoadLibraryW(library), name);
}

HRESULT WINAPI D3D12CreateDevice(IUnknown *adapter, D3D_FEATURE_LEVEL level, REFIID id, void **made)
{
    HRESULT result = ((PFN_D3D12_CREATE_DEVICE)system_call(__func__))(adapter, level, id, made);
    if (SUCCEEDED(result) && !device_calls.Release)
        replace_calls(*made);
    if (option("windows"))
        hide_wine();
    return result;
}

HRESULT WINAPI D3D12SerializeRootSignature(const D3D12_ROOT_SIGNATURE_DESC *about, D3D_ROOT_SIGNATURE_VERSION version,
                                           ID3DBlob **made, ID3DBlob **messages)
{
    return ((__typeof__(D3D12SerializeRootSignature) *)system_call(__func__))(about, version, made, messages);
}

__attribute__((destructor)) static void print_counts(void)
{
    fprintf(stderr, "\ncounted submissions=%ld buffers=%ld card_buffers=%ld dispatches=%ld barriers=%ld\n",
            (long)submissions, (long)buffers, (long)card_buffers, (long)dispatches, (long)barriers);
    fflush(stderr);
}
