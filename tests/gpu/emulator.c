#include "gpu/emulator.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

enum {
    MOST_FIBERS = 1024,
    LANES = 32,
    STACK_BYTES = 32 << 10,
    MOST_COPIES = 256,
    MOST_SHARED = 256 << 10,
    GUARD = 4096
};

emulated_index threadIdx, blockIdx, blockDim, gridDim;
emulated_chip emulated;

typedef struct pending_copy {
    void *to;
    const void *from;
    int group;
} pending_copy;

typedef struct fiber {
    void *stack_top;
    enum { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, ENDED } state;
    int barrier; /* the line of the source at which it last met the block's */
    unsigned exchanges;
    int groups, copy_count;
    pending_copy copies[MOST_COPIES];
} fiber;

static fiber fibers[MOST_FIBERS];
static _Alignas(64) uint8_t stacks[MOST_FIBERS][STACK_BYTES + 64];
static _Alignas(128) uint8_t shared[MOST_SHARED + GUARD];
static _Alignas(64) uint8_t slots[2][LANES][EMULATOR_SLOT_BYTES]; /* for the running warp, used in turn */
static void *scheduler_top;
static void (*running_kernel)(const void *args);
static const void *running_args;

/* Saves the callee's registers and the stack pointer, and resumes another stack. */
void emulator_switch(void **save, void *resume);
__asm__(".text\n"
        ".globl emulator_switch\n"
        "emulator_switch:\n"
        "    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "    pop %rax; jmp *%rax\n");

static void pause_as(int state)
{
    fibers[threadIdx.x].state = state;
    emulator_switch(&fibers[threadIdx.x].stack_top, scheduler_top);
}

static void fiber_body(void)
{
    running_kernel(running_args);
    pause_as(ENDED);
}

/* Runs a warp until it ends or meets the block's barrier. True in the second case. */
static bool run_warp(unsigned first)
{
    for (;;) {
        int counts[4] = {0};
        for (threadIdx.x = first; threadIdx.x < first + LANES; threadIdx.x++) {
            if (fibers[threadIdx.x].state != ENDED)
                emulator_switch(&scheduler_top, fibers[threadIdx.x].stack_top);
            counts[fibers[threadIdx.x].state]++;
        }
        if (!counts[AT_WARP_BARRIER])
            return counts[AT_BLOCK_BARRIER];
        assert(counts[AT_WARP_BARRIER] == LANES && "every lane must take part in a warp's operation");
    }
}

static void check_waves(void)
{
    for (const fiber *f = fibers; emulated.wave > LANES && f + LANES < fibers + blockDim.x; f += emulated.wave)
        assert((f->state == ENDED || f[LANES].state == ENDED || f->barrier == f[LANES].barrier) &&
               "the warps of a wave must meet the same barrier");
}

static void run_block(int shared_bytes)
{
    memset(shared, 0xff, (size_t)shared_bytes + GUARD);
    for (unsigned t = 0; t < blockDim.x; t++) {
        void (**top)(void) = (void (**)(void))(void *)(stacks[t] + STACK_BYTES) - 8;
        top[6] = fiber_body;
        fibers[t].stack_top = top;
        fibers[t].state = READY;
        fibers[t].exchanges = 0;
        fibers[t].groups = fibers[t].copy_count = 0;
    }
    /* Warps go in a different order in every other block, so that a missing barrier shows either way. */
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (unsigned first = 0; first < blockDim.x; first += LANES)
            waiting |= run_warp(blockIdx.x % 2 ? blockDim.x - LANES - first : first);
        check_waves();
    }
    for (int i = 0; i < GUARD; i++)
        assert(shared[shared_bytes + i] == 0xff && "a kernel wrote past its shared memory");
}

void emulator_run(void (*kernel)(const void *args), const void *args, const int grid[3], int threads, int shared_bytes)
{
    assert(threads % LANES == 0 && threads <= MOST_FIBERS && shared_bytes <= MOST_SHARED);
    running_kernel = kernel;
    running_args = args;
    blockDim = (emulated_index){(unsigned)threads, 1, 1};
    gridDim = (emulated_index){grid[0] ? (unsigned)grid[0] : 1, grid[1] ? (unsigned)grid[1] : 1,
                               grid[2] ? (unsigned)grid[2] : 1};
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                run_block(shared_bytes);
}

uint8_t *emulator_shared_memory(void)
{
    return shared;
}

void emulator_sync_block(int line)
{
    fibers[threadIdx.x].barrier = line;
    pause_as(AT_BLOCK_BARRIER);
}

const uint8_t *emulator_exchange(const void *mine, size_t byte_count)
{
    unsigned turn = fibers[threadIdx.x].exchanges++ % 2;
    memcpy(slots[turn][threadIdx.x % LANES], mine, byte_count);
    pause_as(AT_WARP_BARRIER);
    return slots[turn][0];
}

void emulator_copy_async(void *to, const void *from)
{
    fiber *f = fibers + threadIdx.x;
    assert(f->copy_count < MOST_COPIES && (uintptr_t)to % 16 == 0 && (uintptr_t)from % 16 == 0);
    f->copies[f->copy_count++] = (pending_copy){to, from, f->groups};
    memset(to, 0xff, 16); /* what was there is gone from now on */
}

void emulator_copies_commit(void)
{
    fibers[threadIdx.x].groups++;
}

void emulator_copies_wait(int pending)
{
    fiber *f = fibers + threadIdx.x;
    int done = 0;
    for (; done < f->copy_count && f->copies[done].group < f->groups - pending; done++) {
        if (f->copies[done].from)
            memcpy(f->copies[done].to, f->copies[done].from, 16);
        else
            memset(f->copies[done].to, 0, 16);
    }
    f->copy_count -= done;
    memmove(f->copies, f->copies + done, (size_t)f->copy_count * sizeof *f->copies);
}
