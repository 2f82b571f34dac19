/* What the kernels of tiers.cu share with the host. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/args.h"

#ifdef __cplusplus
typedef volatile uint32_t gpu_signal;
#else
typedef _Atomic uint32_t gpu_signal;
#endif

enum { ASK_THREADS = FEW_ROWS * WARP, PARTS_OF_EXPERT = 3, HOME_UNIT = 256 };

enum { WITH_COPIES = 0x8000 }; /* in an answer: some experts are on their way, and `arrived` will say when */

/* A signal is 0 at the start of a run, and then names the latest layer and a number of experts. */
BOTH_SIDES uint32_t signal_of(int layer, int experts)
{
    return (uint32_t)(layer + 1) << 16 | (uint32_t)experts;
}

BOTH_SIDES int signal_layer(uint32_t signal)
{
    return (int)(signal >> 16) - 1;
}

BOTH_SIDES int signal_experts(uint32_t signal)
{
    return (int)(signal % WITH_COPIES);
}

/* In pinned memory. Each side writes its data and then, as a whole word, its signal. */
typedef struct mailbox {
    gpu_signal asked; /* with the misses; past the last layer, the records are complete */
    gpu_signal gave_up;
    uint32_t unused[30];
    gpu_signal answered; /* with how many of them the CPU takes */
    gpu_signal computed;
    uint32_t also_unused[30];
    int32_t missed[MOST_EXPERTS];
    const uint8_t *addresses[MOST_EXPERTS][PARTS_OF_EXPERT]; /* of each miss; NULL stands for an expert of zeros */
} mailbox;

/* What happened in a layer. Its `uses`, each an expert and its rows, follow it. */
typedef struct layer_record {
    int32_t uses, misses, on_cpu;
    uint32_t took_ns; /* from the answer to the end of the layer */
} layer_record;

/* On the device, from one kernel of a layer to the next. */
typedef struct ask_state {
    uint64_t answered_ns;
    int32_t missed[MOST_EXPERTS];
    gpu_signal arrived; /* a copy of the answer, sent after the experts */
    int32_t gave_up;
} ask_state;

/* Rows for the CPU, in pinned memory, without gaps. */
typedef struct cpu_rows {
    float *in, *routes, *out;
} cpu_rows;

typedef struct ask_args {
    uint64_t *stamp;
    gpu_routing routing;
    gpu_target routes; /* written if `routing` has none yet, which takes at most FEW_ROWS rows */
    int rows, layer;
    layer_record *record;
    const uint32_t *homes; /* for each expert, its slot in HOME_UNITs from `base`, or 0. NULL only counts */
    const uint8_t *base, *zeros;
    uint32_t part_at[PARTS_OF_EXPERT];
    const uint8_t **tables; /* [part][expert] */
    mailbox *box;
    ask_state *state;
    bool receives; /* waits for the answer; else kernel_receive follows */

    gpu_floats in; /* with data only if the CPU may take some */
    int in_width, out_width;
    cpu_rows cpu;
    gpu_target out; /* floats, to which kernel_add_cpu adds `scale` times the CPU's part */
    float scale;
} ask_args;

typedef struct report_args {
    uint64_t *stamp;
    uint32_t *records, *to;
    int layers, record_words;
    mailbox *box;
    ask_state *state;
} report_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_ask, kernel_receive, kernel_add_cpu, kernel_report;

#ifdef __cplusplus
}
#endif
