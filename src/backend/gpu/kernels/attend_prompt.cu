/* Attention for stretches of a prompt, in wider tiles. */
#include "backend/gpu/kernels/attend.cuh"

KERNEL(prompt_64, attend_args, 256, 2, attend<64, 64, 64>)
KERNEL(prompt_128, attend_args, 256, 2, attend<128, 128, 64>)
KERNEL(prompt_256, attend_args, 256, 1, attend<256, 256, 64>)
KERNEL(prompt_any, attend_args, 256, 1, attend<0, 256, 32>)
