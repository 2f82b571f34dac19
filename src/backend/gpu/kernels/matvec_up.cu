/* The experts' gate and up, for a few rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNEL(matvec_up, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_EXPERTS_UP, 1, false>)
KERNEL(matvec_up_rare, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_EXPERTS_UP, 1, true>)
