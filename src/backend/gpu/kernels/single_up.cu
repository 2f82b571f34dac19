/* The experts' gate and up for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNELS_BY_TYPES(single_up, matvec_args, MATVEC_THREADS, 2, single, MATVEC_EXPERTS_UP)
