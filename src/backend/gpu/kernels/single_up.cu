/* The experts' gate and up for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNEL(single_up, matvec_args, MATVEC_THREADS, 2, single<MATVEC_EXPERTS_UP, false>)
KERNEL(single_up_rare, matvec_args, MATVEC_THREADS, 2, single<MATVEC_EXPERTS_UP, true>)
