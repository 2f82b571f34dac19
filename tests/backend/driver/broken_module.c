/* A GPU module with one device, called NAME, on which nothing runs. */
#include "base/module.h"
#include "plan/backend.h"

#include <stdio.h>
#include <stdlib.h>

static device_info describe(void)
{
    device_info info = {NAME, "a card", 1 << 30, 1 << 30, true, .driver = "driver 1", .features = "none at all"};
    device_set_pci(&info, 0, 3, 0);
    return info;
}

static int list(device_info *devices, int capacity, error *why)
{
    (void)capacity, (void)why;
    *devices = describe();
    return 1;
}

static const char *variant(int device, int index)
{
    (void)device, (void)index;
    return NULL;
}

static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)b, (void)p, (void)limits, (void)need;
    *err = (error){HEARTH_DEVICE, NAME " cannot read /home/someone/kernels"};
    return false;
}

static void close_backend(backend *b)
{
    free(b);
}

static backend *open_backend(const backend_options *options, error *err)
{
    (void)options, (void)err;
    backend *b = malloc(sizeof *b);
    *b =
        (backend){describe(), 16, 64, .measure = measure, .discard = (void (*)(program *))free, .close = close_backend};
    return b;
}

MODULE_EXPORT const backend_kind hearth_backend_kind = {HEARTH_VERSION, list, variant, open_backend};
