/* The experts' down projection and their mix for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNEL(single_down, matvec_args, MATVEC_THREADS, 2, single<MATVEC_EXPERTS_DOWN, false>)
KERNEL(single_down_rare, matvec_args, MATVEC_THREADS, 2, single<MATVEC_EXPERTS_DOWN, true>)
