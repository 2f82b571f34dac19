/* The experts' down projection and their mix for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNELS_BY_TYPES(single_down, matvec_args, MATVEC_THREADS, 2, single, MATVEC_EXPERTS_DOWN)
