/* Between runtime.c and the vendor's own part, in cuda/ or hip/. That part also defines gpu_start. */
#pragma once

#include "backend/gpu/runtime.h"
#include "vendor.h"

struct gpu_queue {
    int device;
    cudaStream_t stream;
    bool failed;
    error failure;
    vendor_queue own;
};

/* Keeps the queue's first failure. */
void queue_note(gpu_queue *q, cudaError_t code, const char *doing);

/* Fills in the driver and the features. */
void vendor_describe(const struct cudaDeviceProp *chip, device_info *info);

/* Fails if the kernels cannot run on this chip. */
bool vendor_prepare(gpu_queue *q, const struct cudaDeviceProp *chip, gpu_properties *properties, error *err);

void vendor_close(gpu_queue *q);
