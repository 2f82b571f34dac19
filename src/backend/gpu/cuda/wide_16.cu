/* Dense products with 16 rows in a block. */
#include "backend/gpu/cuda/wide.cuh"

KERNELS_BY_TYPES(wide_16, matvec_args, MATVEC_THREADS, 1, wide, 2)
