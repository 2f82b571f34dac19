/* CUDA's runtime, for runtime/queue.h. */
#pragma once

#include "backend/gpu/kernels/args.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#define RUNTIME_NAME "CUDA"
#define DEVICE_PREFIX "CUDA"
#define NO_DEVICE_ADVICE "see whether nvidia-smi does, and what CUDA_VISIBLE_DEVICES says"

enum { MAX_KERNELS = 128 };

typedef struct vendor_queue {
    int shared_per_block;
    bool starts_early;   /* the kernels that were loaded wait for their inputs themselves */
    cublasHandle_t blas; /* made on first use: it takes a moment, and short chats never need it */
    const gpu_kernel *known[MAX_KERNELS];
    int known_count;
} vendor_queue;
