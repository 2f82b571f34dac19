/* Microsoft's two compilers of HLSL, which are loaded when Hearth runs.
 *
 * Both are told that all arithmetic is `precise`. In HLSL that word spreads to all that a value is made of, so one fma
 * would have it in some pipelines and not in others, and a driver may fuse only those without it. A row's bits would
 * then depend on the rows beside it. */
#include "backend/shader/d3d12/api.h"

#include "base/module.h"

#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>

/* The little that is used of DXC's interfaces, whose header MinGW lacks. Its blobs begin like an ID3DBlob. */
typedef struct dxc_text {
    const void *data;
    size_t byte_count;
    UINT code_page;
} dxc_text;

typedef struct dxc_result {
    const struct {
        IUnknownVtbl unknown;
        HRESULT(WINAPI *get_status)(struct dxc_result *, HRESULT *);
        HRESULT(WINAPI *get_code)(struct dxc_result *, ID3DBlob **);
        HRESULT(WINAPI *get_messages)(struct dxc_result *, ID3DBlob **);
    } * calls;
} dxc_result;

typedef struct dxc_compiler {
    const struct {
        IUnknownVtbl unknown;
        HRESULT(WINAPI *compile)(struct dxc_compiler *, const dxc_text *, LPCWSTR *, UINT, void *, REFIID, void **);
    } * calls;
} dxc_compiler;

typedef struct dxc_version {
    const struct {
        IUnknownVtbl unknown;
        HRESULT(WINAPI *get)(struct dxc_version *, UINT *major, UINT *minor);
    } * calls;
} dxc_version;

static const GUID dxc_class = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID dxc_compiler_id = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID dxc_result_id = {0xcedb484a, 0xd4e9, 0x445a, {0xb9, 0x91, 0xca, 0x21, 0xca, 0x15, 0x7d, 0xc2}};
static const GUID dxc_version_id = {0xb04f5b50, 0x2059, 0x4f12, {0xa8, 0xff, 0xa1, 0xe0, 0xcd, 0xe1, 0xcc, 0x7e}};

static HRESULT(WINAPI *dxc_create)(REFCLSID, REFIID, void **);
static pD3DCompile fxc_compile;

/* Drivers refuse code that is not signed. Up to version 1.8 DXC leaves that to dxil.dll, and without it says nothing.
 */
static bool dxc_signs(void)
{
    enum { SIGNATURE_AT = 4 };
    static const char unsigned_mark[16];
    bytes source = {0}, code = {0};
    bytes_append_text(&source, "[numthreads(1, 1, 1)] void main() {}");
    bool signs = compiler_run(&source, MODEL_WAVES, &code, NULL) && code.length > SIGNATURE_AT + sizeof unsigned_mark &&
                 memcmp(code.data + SIGNATURE_AT, unsigned_mark, sizeof unsigned_mark) != 0;
    bytes_free(&source);
    bytes_free(&code);
    return signs;
}

bool compiler_find_dxc(char *name, size_t capacity)
{
    const void *symbol = module_load("dxcompiler.dll", "DxcCreateInstance", NULL);
    if (!symbol)
        return false;
    memcpy(&dxc_create, &symbol, sizeof dxc_create);
    dxc_version *version = NULL;
    UINT major = 0, minor = 0;
    if (SUCCEEDED(dxc_create(&dxc_class, &dxc_version_id, (void **)&version)))
        version->calls->get(version, &major, &minor);
    release(version);
    snprintf(name, capacity, "dxc-%u.%u", major, minor);
    return (major > 1 || minor >= (MODEL_WAVE_SIZES & 15)) && dxc_signs();
}

bool compiler_find_fxc(char *name, size_t capacity, error *why)
{
    const void *symbol = module_load("d3dcompiler_47.dll", "D3DCompile", why);
    memcpy(&fxc_compile, &symbol, sizeof fxc_compile);
    snprintf(name, capacity, "fxc-47");
    return symbol != NULL;
}

/* One instance serves one thread. */
static HRESULT run_dxc(const bytes *source, int model, ID3DBlob **code, ID3DBlob **messages)
{
    wchar_t profile[] = {L'c', L's', L'_', L'6', L'_', (wchar_t)(L'0' + (model & 15)), 0};
    LPCWSTR flags[] = {L"-T", profile, L"-HV", L"2018", L"-Gis", L"-no-warnings"}; /* later HLSL has no ?: on vectors */
    dxc_text text = {source->data, source->length, CP_UTF8};
    dxc_compiler *compiler = NULL;
    dxc_result *outcome = NULL;
    HRESULT result = dxc_create(&dxc_class, &dxc_compiler_id, (void **)&compiler);
    if (SUCCEEDED(result))
        result =
            compiler->calls->compile(compiler, &text, flags, COUNT_OF(flags), NULL, &dxc_result_id, (void **)&outcome);
    if (outcome) {
        outcome->calls->get_status(outcome, &result);
        outcome->calls->get_code(outcome, code);
        outcome->calls->get_messages(outcome, messages);
    }
    release(outcome);
    release(compiler);
    return result;
}

static void copy_blob(bytes *to, ID3DBlob *from)
{
    if (from)
        bytes_append(to, ID3D10Blob_GetBufferPointer(from), ID3D10Blob_GetBufferSize(from));
}

/* Leaves out the warnings before the first error. */
static void explain(HRESULT result, ID3DBlob *messages, error *err)
{
    bytes text = {0};
    copy_blob(&text, messages);
    const char *first = text.data ? strstr(text.data, "error") : NULL;
    while (first && first > text.data && first[-1] != '\n')
        first--;
    error_set(err, HEARTH_DEVICE, "error %#lx: %.400s", (unsigned long)result,
              first         ? first
              : text.length ? text.data
                            : "it gives no reason");
    bytes_free(&text);
}

bool compiler_run(const bytes *source, int model, bytes *code, error *err)
{
    ID3DBlob *made = NULL, *messages = NULL;
    HRESULT result = model >= MODEL_WAVES ? run_dxc(source, model, &made, &messages)
                                          : fxc_compile(source->data, source->length, "hlsl", NULL, NULL, "main",
                                                        "cs_5_1", D3DCOMPILE_IEEE_STRICTNESS, 0, &made, &messages);
    if (SUCCEEDED(result))
        copy_blob(code, made);
    else
        explain(result, messages, err);
    release(made);
    release(messages);
    return SUCCEEDED(result) && (!code->failed || FAIL_NO_MEMORY(err));
}
