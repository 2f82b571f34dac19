/* A module that stands in for CUDA's: two cards of 48 and 96 MiB and an integrated GPU, which are all the reference. */
#include "backend/reference/reference.h"
#include "base/module.h"

#include <stdio.h>

enum { COUNT = 3 };

static device_info describe(int index)
{
    size_t size = (size_t)48 << 20 << index;
    device_info info = {.total_bytes = size, .free_bytes = size, .is_gpu = true, .shares_ram = index == COUNT - 1};
    snprintf(info.name, sizeof info.name, "CUDA%d", index);
    return info;
}

static int list(device_info *devices, int capacity, error *why)
{
    (void)why;
    for (int i = 0; i < MIN(COUNT, capacity); i++)
        devices[i] = describe(i);
    return MIN(COUNT, capacity);
}

static const char *variant(int device, int index)
{
    (void)device, (void)index;
    return NULL;
}

static backend *open_device(const backend_options *options, error *err)
{
    backend *b = reference_backend_kind.open(&(backend_options){0}, err);
    if (b)
        b->device = describe(options->index);
    return b;
}

MODULE_EXPORT
const backend_kind hearth_backend_kind = {HEARTH_VERSION, list, variant, open_device};
