/* Direct3D has no specialization constants, so a pipeline's HLSL is compiled with them as macros. What the compiler
 * makes is kept on disk; drivers keep their own code themselves. All pipelines have one root signature. */
#include "backend/shader/d3d12/api.h"

#include "backend/shader/store.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

/* Stands before each compiled shader. */
typedef struct record {
    XXH128_hash_t of_source;
    uint64_t code_bytes;
} record;

/* Every range is a raw view for unordered access, even one that is only read, since ranges that are written lie in the
 * same buffers and a buffer has one state. Views in a table have bounds, which lets a compiler load before it tests. */
bool pipelines_open(device *d, error *err)
{
    D3D12_DESCRIPTOR_RANGE views[] = {{D3D12_DESCRIPTOR_RANGE_TYPE_UAV, SLOTS},
                                      {D3D12_DESCRIPTOR_RANGE_TYPE_UAV, MOST_BANKS, SLOTS, 0, SLOTS}};
    D3D12_ROOT_PARAMETER parameters[ROOT_COUNT] = {
        [ROOT_ARGS] = {D3D12_ROOT_PARAMETER_TYPE_32BIT_CONSTANTS, .Constants.Num32BitValues = MOST_ARGS_BYTES / 4},
        [ROOT_RANGES] = {D3D12_ROOT_PARAMETER_TYPE_DESCRIPTOR_TABLE, .DescriptorTable = {COUNT_OF(views), views}},
    };
    ID3DBlob *blob = NULL;
    HRESULT result = D3D12SerializeRootSignature(&(D3D12_ROOT_SIGNATURE_DESC){ROOT_COUNT, parameters},
                                                 D3D_ROOT_SIGNATURE_VERSION_1_0, &blob, NULL);
    if (SUCCEEDED(result))
        result = ID3D12Device_CreateRootSignature(d->handle, 0, ID3D10Blob_GetBufferPointer(blob),
                                                  ID3D10Blob_GetBufferSize(blob), &IID_ID3D12RootSignature,
                                                  (void **)&d->root);
    release(blob);
    d->compiled = store_read(d->adapter->compiler, "shaders");
    d->stored_bytes = d->compiled.length;
    return d3d12_check(result, "preparing for pipelines", err);
}

void device_store_pipelines(device *d)
{
    if (d->core.failed || d->core.is_shared || d->compiled.failed || d->stored_bytes == d->compiled.length)
        return;
    d->stored_bytes = d->compiled.length;
    store_write(d->adapter->compiler, "shaders", d->compiled.data, d->compiled.length);
}

void pipelines_close(device *d)
{
    device_store_pipelines(d);
    bytes_free(&d->compiled);
    release(d->root);
}

static bool recall(device *d, XXH128_hash_t of_source, bytes *code)
{
    monitor_lock(d->core.compiling);
    record r = {0};
    for (size_t at = 0; !code->length && at + sizeof r <= d->compiled.length; at += r.code_bytes) {
        memcpy(&r, d->compiled.data + at, sizeof r);
        at += sizeof r;
        if (r.code_bytes > d->compiled.length - at)
            break;
        if (XXH128_isEqual(r.of_source, of_source))
            bytes_append(code, d->compiled.data + at, r.code_bytes);
    }
    monitor_unlock(d->core.compiling);
    return code->length != 0;
}

static void remember(device *d, XXH128_hash_t of_source, const bytes *code)
{
    monitor_lock(d->core.compiling);
    bytes_append(&d->compiled, &(record){of_source, code->length}, sizeof(record));
    bytes_append(&d->compiled, code->data, code->length);
    monitor_unlock(d->core.compiling);
}

/* Gives the lowest Shader Model that has what the pipeline needs. */
static int write_source(const adapter *a, const pipeline_key *key, bytes *source)
{
    unsigned features = key->build->features;
    bool sizes_waves = key->subgroup > 1 && a->model >= MODEL_WAVE_SIZES;
    int model = sizes_waves ? MODEL_WAVE_SIZES : features & FEATURE_DOT ? MODEL_DOT : MIN(a->model, MODEL_WAVES);
    bytes_format(source, "/* for Shader Model %x */\n", (unsigned)model);
    int fixed[] = {key->threads, key->threads, features & FEATURE_SUBGROUPS ? key->subgroup : 1, model < MODEL_WAVES};
    for (int i = 0; i < MOST_CONSTANTS; i++)
        bytes_format(source, "#define SPIRV_CROSS_CONSTANT_ID_%d %d\n", i, key->constants[i]);
    for (int i = 0; i < (int)COUNT_OF(fixed); i++)
        bytes_format(source, "#define SPIRV_CROSS_CONSTANT_ID_%d %d\n", FIRST_FIXED_CONSTANT + i, fixed[i]);
    if (sizes_waves)
        bytes_format(source, "#define WAVE_SIZE [WaveSize(%d)]\n", key->subgroup);
    bytes_append_text(source, "#line 1\n");
    bytes_append(source, key->build->code, key->build->code_bytes);
    return model;
}

static ID3D12PipelineState *create(device *d, const bytes *code, const char *doing)
{
    D3D12_COMPUTE_PIPELINE_STATE_DESC info = {d->root, {code->data, code->length}};
    void *handle = NULL;
    HRESULT result = ID3D12Device_CreateComputePipelineState(d->handle, &info, &IID_ID3D12PipelineState, &handle);
    return device_check(d, result, doing) ? handle : NULL;
}

/* For debuggers and profilers: "matvec+dot". */
static void give_name(ID3D12PipelineState *handle, const pipeline_key *key)
{
    unsigned features = key->build->features;
    char name[64];
    wchar_t wide[sizeof name];
    snprintf(name, sizeof name, "%s%s%s", key->shader->name, features & FEATURE_SUBGROUPS ? "+subgroups" : "",
             features & FEATURE_DOT ? "+dot" : "");
    if (MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, COUNT_OF(wide)))
        ID3D12PipelineState_SetName(handle, wide);
}

void *pipeline_make(device *d, const pipeline_key *key)
{
    bytes source = {0}, code = {0};
    int model = write_source(d->adapter, key, &source);
    XXH128_hash_t of_source = XXH3_128bits(source.data, source.length);
    bool is_known = !source.failed && recall(d, of_source, &code);
    char doing[96];
    snprintf(doing, sizeof doing, "compiling the shader %s", key->shader->name);
    ID3D12PipelineState *handle = NULL;
    error why = {HEARTH_NO_MEMORY, "out of memory"};
    if (is_known || (!source.failed && compiler_run(&source, model, &code, &why))) {
        handle = create(d, &code, doing);
    } else {
        error_prefix(&why, "%s failed in %s", d->adapter->compiler, doing);
        device_fail(d, &why);
    }
    if (handle)
        give_name(handle, key);
    if (handle && !is_known && !d->core.is_shared)
        remember(d, of_source, &code);
    bytes_free(&source);
    bytes_free(&code);
    return handle;
}

void pipeline_destroy(device *d, void *handle)
{
    (void)d;
    release(handle);
}
