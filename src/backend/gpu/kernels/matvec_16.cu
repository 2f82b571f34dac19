/* Dense products for nine to sixteen rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNEL(matvec_16, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_DENSE, 2, false>)
KERNEL(matvec_16_rare, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_DENSE, 2, true>)
