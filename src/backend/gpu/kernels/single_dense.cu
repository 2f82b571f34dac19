/* Dense products for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNELS_BY_TYPES(single_dense, matvec_args, MATVEC_THREADS, 2, single, MATVEC_DENSE)
