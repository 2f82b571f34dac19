/* What the files of the Direct3D 12 layer share. */
#pragma once

#include "backend/shader/device_core.h"

#define COBJMACROS
#define INITGUID /* MinGW has no library with those of Direct3D 12 */
#include <d3d12.h>
#include <dxgi1_4.h>

/* Accepts NULL. */
static inline void release(void *object)
{
    if (object)
        IUnknown_Release((IUnknown *)object);
}

/* Shader Models, as Direct3D numbers them. */
enum { MODEL_OLDEST = 0x51, MODEL_WAVES = 0x60, MODEL_DOT = 0x64, MODEL_WAVE_SIZES = 0x66 };

/* An adapter that can run the shaders. */
struct adapter {
    IDXGIAdapter3 *handle;
    device_info info;     /* but for the memory */
    device_traits traits; /* with every feature that it has */
    int model;            /* the highest that both the driver and a compiler have */
    char compiler[24];    /* for that, fit for a file name */
    bool is_coherent;     /* it shares the CPU's caches */
};

/* adapters.c. Any thread may call. */
HRESULT adapter_start(const adapter *a, ID3D12Device **handle);

/* The parameters of the one root signature. The table has the slots and then the banks. */
enum { ROOT_ARGS, ROOT_RANGES, ROOT_COUNT };

struct device {
    device_core core;
    const adapter *adapter;
    ID3D12Device *handle;
    ID3D12RootSignature *root;

    /* One serves both kinds: only one queue at a time may write to a buffer, even to other parts of it. */
    ID3D12CommandQueue *queue;
    ID3D12Fence *fence;
    uint64_t submissions; /* the fence counts those that have run */
    uint64_t ticks_per_second;

    bytes compiled; /* records of pipelines.c, under the lock of the pipelines */
    size_t stored_bytes;
};

struct buffer {
    ID3D12Resource *handle;
    uint8_t *data;
};

/* device.c. True if `result` is a success. The first fills `err`, and the second fails the device. */
bool d3d12_check(HRESULT result, const char *doing, error *err);
bool device_check(device *d, HRESULT result, const char *doing);

/* compilers.c. DXC compiles for MODEL_WAVES and up, and FXC for MODEL_OLDEST. */
bool compiler_find_dxc(char *name, size_t capacity);
bool compiler_find_fxc(char *name, size_t capacity, error *why);
bool compiler_run(const bytes *source, int model, bytes *code, error *err); /* once it is found; on any thread */

/* pipelines.c */
bool pipelines_open(device *d, error *err);
void pipelines_close(device *d);
