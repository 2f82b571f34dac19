/* The experts' down projection, and the mix of their results, for a few rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNEL(matvec_down, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_EXPERTS_DOWN, 1, false>)
KERNEL(matvec_down_rare, matvec_args, MATVEC_THREADS, 2, matvec<MATVEC_EXPERTS_DOWN, 1, true>)
