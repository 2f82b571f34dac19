/* Finds the adapters that can run the shaders, what each offers, and how much memory Windows grants the process. */
#include "backend/shader/d3d12/api.h"

#include <stdio.h>
#include <string.h>

enum { AMD = 0x1002, NVIDIA = 0x10de, INTEL = 0x8086, MICROSOFT = 0x1414, BASIC_RENDERER = 0x8c };

/* Found once, and kept for the rest of the process. */
static struct {
    adapter adapters[MOST_ADAPTERS];
    int count;
} found;

HRESULT adapter_start(const adapter *a, ID3D12Device **handle)
{
    return D3D12CreateDevice((IUnknown *)a->handle, D3D_FEATURE_LEVEL_11_0, &IID_ID3D12Device, (void **)handle);
}

#define ASK(handle, feature, answer)                                                                                   \
    SUCCEEDED(ID3D12Device_CheckFeatureSupport(handle, D3D12_FEATURE_##feature, &(answer), sizeof(answer)))

/* Windows refuses a question about a model that is newer than itself. */
static int highest_model(ID3D12Device *handle)
{
    for (int model = MODEL_WAVE_SIZES; model >= MODEL_WAVES; model--) {
        D3D12_FEATURE_DATA_SHADER_MODEL highest = {(D3D_SHADER_MODEL)model};
        if (ASK(handle, SHADER_MODEL, highest))
            return (int)highest.HighestShaderModel;
    }
    return MODEL_OLDEST;
}

static bool find_compiler(adapter *a, ID3D12Device *handle, error *why)
{
    a->model = highest_model(handle);
    if (a->model >= MODEL_WAVES && compiler_find_dxc(a->compiler, sizeof a->compiler))
        return true;
    a->traits.advice = a->model >= MODEL_WAVES
                           ? "without dxcompiler.dll (1.6 or newer) and dxil.dll beside Hearth, Direct3D's shaders are "
                             "slower and take minutes to compile the first time: see docs/d3d12.md"
                           : "this driver lacks Shader Model 6, so shaders take minutes to compile the first time";
    a->model = MODEL_OLDEST;
    a->traits.compiles_slowly = true;
    return compiler_find_fxc(a->compiler, sizeof a->compiler, why);
}

/* Shaders count on a size that they know. Intel's older drivers name one size and use others too. */
static void find_waves(adapter *a, ID3D12Device *handle, UINT vendor)
{
    D3D12_FEATURE_DATA_D3D12_OPTIONS1 waves = {0};
    if (a->model < MODEL_WAVES || !ASK(handle, D3D12_OPTIONS1, waves) || !waves.WaveOps)
        return;
    bool has_one_size = waves.WaveLaneCountMin == waves.WaveLaneCountMax && vendor != INTEL;
    int least = MAX(4, (int)waves.WaveLaneCountMin), most = MIN(64, (int)waves.WaveLaneCountMax);
    if (least > most || (a->model < MODEL_WAVE_SIZES && !has_one_size))
        return;
    a->traits.features |= FEATURE_SUBGROUPS;
    a->traits.subgroup = MAX(least, MIN(vendor == INTEL ? 16 : 32, most));
    a->traits.least_subgroup = least;
    a->traits.most_subgroup = most;
}

/* Wine runs Direct3D on Vulkan, and may give a software rasterizer the name of a card. */
static bool is_emulated(const DXGI_ADAPTER_DESC1 *about)
{
    return about->Flags & DXGI_ADAPTER_FLAG_SOFTWARE ||
           (about->VendorId == MICROSOFT && about->DeviceId == BASIC_RENDERER) ||
           GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "wine_get_version");
}

static void find_limits(device_traits *t, UINT vendor)
{
    t->subgroup = t->least_subgroup = t->most_subgroup = 1;
    t->most_threads = 1024;
    t->shared_bytes = 32768;
    t->most_buffer_bytes = ((size_t)1 << 31) - (1 << 16);

    /* Direct3D promises views of 2^27 words, and lavapipe has ranges of 2^27 bytes. */
    size_t promised = (size_t)1 << 27;
    bool has_wide_views = vendor == AMD || vendor == NVIDIA || vendor == INTEL;
    t->most_range_bytes = t->is_software ? promised : has_wide_views ? t->most_buffer_bytes : 4 * promised;
}

static void write_names(adapter *a, const DXGI_ADAPTER_DESC1 *about)
{
    LARGE_INTEGER driver = {0};
    IDXGIAdapter3_CheckInterfaceSupport(a->handle, &IID_IDXGIDevice, &driver);
    unsigned high = (unsigned)driver.HighPart, low = driver.LowPart;
    snprintf(a->info.driver, sizeof a->info.driver, "%u.%u.%u.%u", high >> 16, high & 0xffff, low >> 16, low & 0xffff);
    snprintf(a->info.features, sizeof a->info.features, "Shader Model %d.%d by %s, subgroups of %d%s", a->model >> 4,
             a->model & 15, a->compiler, a->traits.subgroup, a->traits.features & FEATURE_DOT ? ", dot" : "");
    snprintf(a->traits.identity, sizeof a->traits.identity, "d3d12-%04x-%04x-%08x%08x-%s", about->VendorId,
             about->DeviceId, high, low, a->compiler);
    memcpy(&a->info.luid, &about->AdapterLuid, sizeof a->info.luid);
}

static bool examine_device(adapter *a, ID3D12Device *handle, const DXGI_ADAPTER_DESC1 *about, error *why)
{
    D3D12_FEATURE_DATA_D3D12_OPTIONS options = {0};
    D3D12_FEATURE_DATA_FEATURE_LEVELS levels = {1, &(D3D_FEATURE_LEVEL){D3D_FEATURE_LEVEL_11_1}};
    D3D12_FEATURE_DATA_ARCHITECTURE memory = {0};
    if (!(ASK(handle, D3D12_OPTIONS, options) && options.ResourceBindingTier >= D3D12_RESOURCE_BINDING_TIER_2) &&
        !(ASK(handle, FEATURE_LEVELS, levels) && levels.MaxSupportedFeatureLevel == D3D_FEATURE_LEVEL_11_1))
        return FAIL(why, HEARTH_DEVICE, "%s cannot bind %d buffers", a->info.description, SLOTS + MOST_BANKS);
    if (!find_compiler(a, handle, why))
        return false;
    a->info.is_gpu = true;
    a->info.is_software = a->traits.is_software = is_emulated(about);
    a->info.shares_ram = ASK(handle, ARCHITECTURE, memory) && memory.UMA;
    a->is_coherent = memory.CacheCoherentUMA;
    find_limits(&a->traits, about->VendorId);
    find_waves(a, handle, about->VendorId);
    if (a->model >= MODEL_DOT)
        a->traits.features |= FEATURE_DOT;
    write_names(a, about);
    return true;
}

/* Keeps no device, since a lost one cannot be opened again while anything holds it. */
static bool examine(adapter *a, error *why)
{
    DXGI_ADAPTER_DESC1 about = {0};
    IDXGIAdapter3_GetDesc1(a->handle, &about);
    WideCharToMultiByte(CP_UTF8, 0, about.Description, -1, a->info.description, sizeof a->info.description - 1, NULL,
                        NULL);
    a->info.total_bytes = about.DedicatedVideoMemory;
    ID3D12Device *handle = NULL;
    if (FAILED(adapter_start(a, &handle)))
        return FAIL(why, HEARTH_DEVICE, "the driver of %s has no Direct3D 12", a->info.description);
    bool is_fit = examine_device(a, handle, &about, why);
    release(handle);
    if (a->info.shares_ram)
        a->info.total_bytes += about.SharedSystemMemory;
    return is_fit;
}

static int rank(const adapter *a)
{
    return a->info.is_software ? 2 : a->info.shares_ram;
}

int adapters_survey(error *why)
{
    IDXGIFactory1 *factory = NULL;
    if (!d3d12_check(CreateDXGIFactory1(&IID_IDXGIFactory1, (void **)&factory), "listing devices", why))
        return 0;
    error_set(why, HEARTH_DEVICE, "Windows lists no GPU");
    IDXGIAdapter1 *each = NULL;
    for (UINT i = 0; found.count < MOST_ADAPTERS && IDXGIFactory1_EnumAdapters1(factory, i, &each) == S_OK; i++) {
        adapter a = {0};
        HRESULT result = IDXGIAdapter1_QueryInterface(each, &IID_IDXGIAdapter3, (void **)&a.handle);
        release(each);
        if (!d3d12_check(result, "listing devices", why) || !examine(&a, why)) {
            release(a.handle);
            continue;
        }
        int at = found.count++;
        for (; at > 0 && rank(found.adapters + at - 1) > rank(&a); at--)
            found.adapters[at] = found.adapters[at - 1];
        found.adapters[at] = a;
    }
    release(factory);
    return found.count;
}

const adapter *adapter_at(int index)
{
    return index < adapter_count() ? found.adapters + index : NULL;
}

/* Without a budget, all the memory counts. */
static DXGI_QUERY_VIDEO_MEMORY_INFO read_budget(const adapter *a)
{
    DXGI_QUERY_VIDEO_MEMORY_INFO memory = {0};
    HRESULT result = IDXGIAdapter3_QueryVideoMemoryInfo(a->handle, 0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &memory);
    return SUCCEEDED(result) && memory.Budget ? memory : (DXGI_QUERY_VIDEO_MEMORY_INFO){a->info.total_bytes};
}

device_info adapter_describe(const adapter *a)
{
    device_info info = a->info;
    snprintf(info.name, sizeof info.name, "DirectX%d", (int)(a - found.adapters) % MOST_ADAPTERS);
    DXGI_QUERY_VIDEO_MEMORY_INFO memory = read_budget(a);
    info.total_bytes = MAX(info.total_bytes, memory.Budget);
    info.free_bytes = memory.Budget - MIN(memory.CurrentUsage, memory.Budget);
    return info;
}

size_t device_excess_bytes(device *d)
{
    DXGI_QUERY_VIDEO_MEMORY_INFO memory = read_budget(d->adapter);
    return memory.CurrentUsage - MIN(memory.CurrentUsage, memory.Budget);
}

unsigned device_features(int index)
{
    return adapter_at(index)->traits.features;
}
