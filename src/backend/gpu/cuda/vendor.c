/* What only CUDA has: dependent launch, a choice of shared memory, and cuBLAS. */
#include "backend/gpu/runtime/queue.h"

#include <stdio.h>

enum { STACKED_MEMORY_BITS = 2048 }; /* of the bus: HBM has more, and GDDR far fewer */

/* Every kernel gets the same split of shared memory and L1 cache: kernels that differ in it cannot overlap. */
static void introduce(gpu_queue *q, const gpu_kernel *kernel)
{
    for (int i = 0; i < q->own.known_count; i++)
        if (q->own.known[i] == kernel)
            return;
    queue_note(
        q, cudaFuncSetAttribute(kernel->function, cudaFuncAttributeMaxDynamicSharedMemorySize, q->own.shared_per_block),
        kernel->name);
    queue_note(q, cudaFuncSetAttribute(kernel->function, cudaFuncAttributePreferredSharedMemoryCarveout, 100),
               kernel->name);
    if (q->own.known_count < MAX_KERNELS)
        q->own.known[q->own.known_count++] = kernel;
}

void gpu_start(gpu_queue *q, const gpu_launch *launch, void *args, size_t args_bytes)
{
    (void)args_bytes;
    introduce(q, launch->kernel);
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
    const int *grid = launch->grid;
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)MAX(grid[0], 1), (unsigned)MAX(grid[1], 1), (unsigned)MAX(grid[2], 1)},
        .blockDim = {(unsigned)launch->threads, 1, 1},
        .dynamicSmemBytes = (size_t)launch->shared_bytes,
        .stream = q->stream,
        .attrs = &early,
        .numAttrs = launch->early && q->own.starts_early,
    };
    if (!q->failed)
        queue_note(q, cudaLaunchKernelExC(&config, launch->kernel->function, &args), launch->kernel->name);
}

static bool blas_succeeded(gpu_queue *q, cublasStatus_t code)
{
    if (code != CUBLAS_STATUS_SUCCESS) {
        q->failed = true;
        error_set(&q->failure, HEARTH_DEVICE, "cuBLAS failed: %s", cublasGetStatusString(code));
    }
    return !q->failed;
}

static void multiply(gpu_queue *q, const gpu_product *p)
{
    if (q->failed)
        return;
    if (!q->own.blas &&
        !(blas_succeeded(q, cublasCreate(&q->own.blas)) && blas_succeeded(q, cublasSetStream(q->own.blas, q->stream))))
        return;
    const float one = 1, zero = 0;
    blas_succeeded(q, cublasGemmEx(q->own.blas, CUBLAS_OP_T, CUBLAS_OP_N, p->outputs, p->rows, p->inputs, &one,
                                   p->weights, CUDA_R_16F, p->inputs, p->in, CUDA_R_16F, p->inputs, &zero, p->out,
                                   CUDA_R_32F, p->out_pitch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void vendor_describe(const struct cudaDeviceProp *chip, device_info *info)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    snprintf(info->driver, sizeof info->driver, "for CUDA %d.%d", driver / 1000, driver % 1000 / 10);
    snprintf(info->features, sizeof info->features, "compute capability %d.%d", chip->major, chip->minor);
}

bool vendor_prepare(gpu_queue *q, const struct cudaDeviceProp *chip, gpu_properties *properties, error *err)
{
    struct cudaFuncAttributes loaded;
    cudaError_t code = cudaFuncGetAttributes(&loaded, kernel_copy.function);
    cudaGetLastError();
    /* A driver that is too old for the PTX does not need it once the chip has its own code. */
    if (code == cudaErrorNoKernelImageForDevice || code == cudaErrorInvalidDeviceFunction ||
        code == cudaErrorUnsupportedPtxVersion)
        return FAIL(err, HEARTH_UNSUPPORTED,
                    "this build has no kernels for %.100s; build with -DCMAKE_CUDA_ARCHITECTURES=%d%d", chip->name,
                    chip->major, chip->minor);
    if (code != cudaSuccess)
        return FAIL(err, HEARTH_DEVICE, "CUDA failed in loading the kernels: %s", cudaGetErrorString(code));
    *properties = (gpu_properties){chip->multiProcessorCount, (int)chip->sharedMemPerBlockOptin,
                                   (int)chip->sharedMemPerMultiprocessor, .multiply = multiply};
    properties->unpacks_cheaply = chip->memoryBusWidth >= STACKED_MEMORY_BITS;
    q->own.starts_early = loaded.ptxVersion >= 90;
#ifdef HEARTH_CUDA_PORTABLE /* behave as the oldest supported chip, compute capability 7.5 */
    properties->shared_per_block = properties->shared_per_processor = 64 << 10;
    properties->unpacks_cheaply = q->own.starts_early = false;
#endif
    q->own.shared_per_block = properties->shared_per_block;
    return true;
}

void vendor_close(gpu_queue *q)
{
    if (q->own.blas)
        cublasDestroy(q->own.blas);
}
