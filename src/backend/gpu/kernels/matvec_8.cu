/* Dense products for up to eight rows. Each instance of matvec has its own file, so that they compile side by side. */
#include "backend/gpu/kernels/matvec.cuh"

KERNELS_BY_TYPES(matvec_8, matvec_args, MATVEC_THREADS, 2, matvec, MATVEC_DENSE, 1)
