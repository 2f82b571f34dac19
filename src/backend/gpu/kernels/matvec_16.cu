/* Dense products for nine to sixteen rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNELS_BY_TYPES(matvec_16, matvec_args, MATVEC_THREADS, 2, matvec, MATVEC_DENSE, 2)
