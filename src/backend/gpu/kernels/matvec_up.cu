/* The experts' gate and up, for a few rows. */
#include "backend/gpu/kernels/matvec.cuh"

KERNELS_BY_TYPES(matvec_up, matvec_args, MATVEC_THREADS, 2, matvec, MATVEC_EXPERTS_UP, 1)
