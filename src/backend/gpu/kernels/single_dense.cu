/* Dense products for one row. */
#include "backend/gpu/kernels/single.cuh"

KERNEL(single_dense, matvec_args, MATVEC_THREADS, 2, single<MATVEC_DENSE, false>)
KERNEL(single_dense_rare, matvec_args, MATVEC_THREADS, 2, single<MATVEC_DENSE, true>)
