/* The experts' down projection, and the mix of their results, for a few rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNELS_BY_TYPES(matvec_down, matvec_args, 2 * MATVEC_THREADS, 1, matvec, MATVEC_EXPERTS_DOWN, 1)
