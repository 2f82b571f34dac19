/* What only HIP needs. HEARTH_HIP_CHIPS has the chips that were compiled for, each between commas. */
#include "backend/gpu/runtime/queue.h"

#include <stdio.h>
#include <string.h>

enum { SHARED_BYTES = 64 << 10, LEAST_RUNTIME = 50700000 };

/* "gfx90a:sramecc+:xnack-" is a gfx90a. */
static int name_length(const struct hipDeviceProp_t *chip)
{
    return (int)MIN(strcspn(chip->gcnArchName, ":"), 16);
}

static int runtime_version(void)
{
    int version = 0;
    return hipRuntimeGetVersion(&version) == hipSuccess ? version : 0;
}

void vendor_describe(const struct hipDeviceProp_t *chip, device_info *info)
{
    int version = runtime_version();
    bool has_wmma = strncmp(chip->gcnArchName, "gfx11", 5) == 0 || strncmp(chip->gcnArchName, "gfx12", 5) == 0;
    snprintf(info->driver, sizeof info->driver, "HIP %d.%d.%d", version / 10000000, version / 100000 % 100,
             version % 100000);
    snprintf(info->features, sizeof info->features, "%.*s, waves of %d%s", name_length(chip), chip->gcnArchName,
             chip->warpSize, has_wmma ? ", WMMA" : "");
}

bool vendor_prepare(gpu_queue *q, const struct hipDeviceProp_t *chip, gpu_properties *properties, error *err)
{
    (void)q;
    if (runtime_version() < LEAST_RUNTIME)
        return FAIL(err, HEARTH_UNSUPPORTED, "the HIP backend needs ROCm 5.7 or later");

    /* By name, since some runtimes end the process when they are asked for a kernel that they lack. */
    char listed[24];
    snprintf(listed, sizeof listed, ",%.*s,", name_length(chip), chip->gcnArchName);
    if (!strstr(HEARTH_HIP_CHIPS, listed))
        return FAIL(err, HEARTH_UNSUPPORTED, "this build has no kernels for %.100s; build with -DHEARTH_HIP_CHIPS=%.*s",
                    chip->name, name_length(chip), chip->gcnArchName);

    /* A processor is a compute unit; on RDNA, HIP counts pairs of them. The L2 cache does not hear of the copy
     * engine's writes. */
    *properties = (gpu_properties){chip->multiProcessorCount * (chip->warpSize == WARP ? 2 : 1), SHARED_BYTES,
                                   SHARED_BYTES, .overlooks_copies = true};
    return true;
}

void vendor_close(gpu_queue *q)
{
    (void)q;
}

void gpu_start(gpu_queue *q, const gpu_launch *launch, void *args, size_t args_bytes)
{
    (void)args_bytes;
    const int *sides = launch->grid;
    dim3 grid = {(unsigned)MAX(sides[0], 1), (unsigned)MAX(sides[1], 1), (unsigned)MAX(sides[2], 1)};
    dim3 block = {(unsigned)launch->threads, 1, 1};
    if (!q->failed)
        queue_note(
            q, hipLaunchKernel(launch->kernel->function, grid, block, &args, (size_t)launch->shared_bytes, q->stream),
            launch->kernel->name);
}
