/* A GPU module on which nothing runs, with CARDS devices whose names begin with NAME. The first HELD cannot be opened.
 * Like CUDA's, it has to touch a device to learn its memory, and says so. */
#include "base/module.h"
#include "plan/backend.h"

#include <stdio.h>
#include <stdlib.h>

#ifndef CARDS
#define CARDS 1
#define HELD 0
#endif

static device_info describe(int index)
{
    device_info info = {"", "a card", .is_gpu = true, .driver = "driver 1", .features = "none at all"};
    snprintf(info.name, sizeof info.name, NAME "%d", index);
    device_set_pci(&info, 0, 3 + (uint32_t)index, 0);
    return info;
}

static int list(device_info *devices, int capacity, error *why)
{
    (void)why;
    for (int i = 0; i < MIN(CARDS, capacity); i++)
        devices[i] = describe(i);
    return MIN(CARDS, capacity);
}

static bool read_memory(int device, device_info *info, error *why)
{
    fprintf(stderr, "touched %s\n", info->name);
    if (device < HELD) {
        *why = (error){HEARTH_DEVICE, "another process holds it"};
        return false;
    }
    info->total_bytes = info->free_bytes = 1 << 30;
    return true;
}

static const char *variant(int device, int index)
{
    (void)device, (void)index;
    return NULL;
}

static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)p, (void)limits, (void)need;
    err->status = HEARTH_DEVICE;
    snprintf(err->message, sizeof err->message, "%s cannot read /home/someone/kernels", b->device.name);
    return false;
}

static void close_backend(backend *b)
{
    free(b);
}

static backend *open_backend(const backend_options *options, error *err)
{
    device_info info = describe(options->index);
    if (!read_memory(options->index, &info, err))
        return NULL;
    backend *b = malloc(sizeof *b);
    *b = (backend){info, 16, 64, .measure = measure, .discard = (void (*)(program *))free, .close = close_backend};
    return b;
}

MODULE_EXPORT const backend_kind hearth_backend_kind = {HEARTH_VERSION, list, variant, open_backend, read_memory};
