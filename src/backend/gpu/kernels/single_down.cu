/* The experts' down projection and their mix for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNEL(single_down, matvec_args, SINGLE_THREADS, 2, single<MATVEC_EXPERTS_DOWN, false>)
KERNEL(single_down_rare, matvec_args, SINGLE_THREADS, 1, single<MATVEC_EXPERTS_DOWN, true>)
