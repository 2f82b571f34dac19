/* A GPU for tests: the real kernels, compiled for the host, with a coroutine for each thread of a block.
 * It checks indexing, barriers and waits on copies. It says nothing about speed, or about races between kernels. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emulated_index {
    unsigned x, y, z;
} emulated_index;

extern emulated_index threadIdx, blockIdx, blockDim, gridDim;

/* The chip that is emulated. A wave of 64 is two warps, which must meet the block's barrier in the same place. */
typedef struct emulated_chip {
    const char *name;
    int shared_per_block, shared_per_processor, wave;
    int generation, has_dot; /* as in hip/amdgcn.cuh */
    int has_hbm;
} emulated_chip;

extern emulated_chip emulated;

/* Runs a grid, a block at a time. Shared memory starts as NaNs and has guard bytes after it. */
void emulator_run(void (*kernel)(const void *args), const void *args, const int grid[3], int threads, int shared_bytes);

uint8_t *emulator_shared_memory(void);
void emulator_sync_block(int line); /* of the source */

/* Waits for the warp's other lanes, and returns each lane's EMULATOR_SLOT_BYTES, which start with what it gave. */
enum { EMULATOR_SLOT_BYTES = 64 };
const uint8_t *emulator_exchange(const void *mine, size_t byte_count);

/* A copy happens as late as the rules allow, so that a missing wait shows. `from` may be NULL for zeros. */
void emulator_copy_async(void *to, const void *from);
void emulator_copies_commit(void);
void emulator_copies_wait(int pending);

#ifdef __cplusplus
}
#endif
