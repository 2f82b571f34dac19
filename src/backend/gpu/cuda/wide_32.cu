/* Dense products with 32 rows in a block. */
#include "backend/gpu/cuda/wide.cuh"

KERNELS_BY_TYPES(wide_32, matvec_args, MATVEC_THREADS, 1, wide, 4)
