/* Dense products. Each instance of matvec has its own file, so that they compile side by side.
 * With tensor cores, more than eight rows go to cuda/wide.cuh. Without, an instance pays only for the rows it has. */
#include "backend/gpu/kernels/matvec.cuh"

KERNELS_BY_TYPES(matvec_dense, matvec_args, MATVEC_THREADS, 2, matvec, MATVEC_DENSE, HAS_MMA ? 1 : 2)
