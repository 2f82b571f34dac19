/* Turns a plan's steps into kernel launches, for one shape of run. The same code sizes the buffers, in dry runs. */
#pragma once

#include "backend/gpu/kernels/sparse_args.h"
#include "backend/gpu/program.h"

#include <assert.h>

static_assert((int)MAX_MATRICES <= (int)MAX_PARTS && (int)MAX_EXPERTS <= (int)MOST_EXPERTS &&
                  (int)MAX_USED <= (int)MOST_USED && (int)MAX_STREAMS == (int)MOST_STREAMS,
              "the kernels take any step");

/* Where the parts of a batch lie in the message that starts a run, and the results in its reply. */
typedef struct message_layout {
    size_t spans_at, wanted_at, inputs_at[MAX_PORTS];
    size_t lines_at; /* for each embed step whose table is on the host, a line for each row */
    size_t bytes;
    size_t outputs_at[MAX_PORTS], reply_bytes;
} message_layout;

message_layout layout_message(const program *p, const run_shape *shape);
size_t embedded_lines_bytes(const weight *table, int rows);

typedef struct launcher {
    const program *p;
    run_shape shape;
    message_layout message;
    bool dry;
    launch_log *log; /* may be NULL */

    int step, rows; /* the current step, and how many rows it has */
    size_t lines_at;
    size_t scratch_used, scratch_most;
    int launches;
    bool crowded;    /* a kernel with more than half of each processor may still run when the next one starts */
    bool next_waits; /* the next kernel must not start early */
} launcher;

/* Launches a whole run, from reading its message to writing its reply. */
void launch_run(launcher *l);

/* The same in two parts: all up to the reply, and then the plan's upkeep. */
void launch_results(launcher *l);
void launch_upkeep(launcher *l);
bool has_upkeep(const launcher *l);

/* ---- For the files that launch each kind of step ---- */

/* Dry runs use the most rows of each range in which the choice of kernels is the same. */
enum { MOST_GEMM_ROWS = 256 };

static inline bool uses_graph(const run_shape *shape)
{
    return shape->rows <= FEW_ROWS || ((shape->spans == shape->rows || shape->phase) && shape->rows <= MOST_GEMM_ROWS);
}

/* Partial sums of a split product or attention stay within this, so that the room they need grows with the rows. */
enum { SPLIT_BUDGET_BYTES = 16 << 20 };

enum { MOST_UNPACKED_VALUES = 64 << 20 }; /* at a time, for the BLAS */

enum { DRIVER_SHARED_BYTES = 1024 }; /* beside each block's own */

/* `args` begins with its stamp, which this fills in. */
void launch_kernel(launcher *l, gpu_launch launch, void *args, size_t args_bytes);
#define LAUNCH(l, args, ...) launch_kernel(l, (gpu_launch){__VA_ARGS__}, &(args), sizeof(args))

static inline bool uses_blas(const launcher *l)
{
    return l->rows > MOST_GEMM_ROWS && l->p->device->properties.multiply;
}

static inline bool uses_slabs(const launcher *l)
{
    return l->rows <= MOST_GEMM_ROWS && l->p->has_slabs[l->shape.phase];
}

static inline bool uses_matvec(const launcher *l)
{
    return l->rows <= MATVEC_ROWS && !uses_slabs(l);
}

/* Room until the end of the step. */
void *take_scratch(launcher *l, size_t byte_count);
gpu_target take_floats(launcher *l, int rows, int width);
gpu_target take_halves(launcher *l, int rows, int width); /* as the current step's products read them */
size_t halves_bytes(int rows, int width);

gpu_floats floats_of(const launcher *l, value v);
gpu_target target_of(const launcher *l, value v);
const placed_weight *place_of(const launcher *l, const weight *w);
const float *vector_of(const launcher *l, const weight *w);
gpu_norm norm_of(const launcher *l, norm n, int whole_width);
gpu_matrix matrix_of(const launcher *l, const weight *w, const weight *bias);
const placed_cache *cache_of(const launcher *l, const cache *c);
const int32_t *pages_of(const launcher *l, const cache *c);
gpu_blocks blocks_of(const launcher *l, const cache *c); /* for one with a stride */
const row *rows_of(const launcher *l);
const span *spans_of(const launcher *l);
const int32_t *wanted_of(const launcher *l);

static inline gpu_floats as_floats(gpu_target written)
{
    return (gpu_floats){written.data, written.pitch};
}

/* The input of a product: f16, or for the kernels of a single row perhaps still floats, which each block then norms
 * itself. */
typedef struct product_input {
    gpu_target halves;
    gpu_floats floats;
    gpu_norm norm;
    bool single;
} product_input;

/* A product as in project_step, on operands that need not be values of the plan. */
typedef struct product {
    gpu_matrix w[MAX_MATRICES];
    int count;
    gpu_finish finish;
    gpu_target out;

} product;

/* products.c */
enum { NEVER_SINGLE = 1 << 20 }; /* strips */

product_input prepare_input(launcher *l, value in, norm n, int other_strips); /* single only if those could be too */
void launch_product(launcher *l, const product_input *in, const product *what);
void launch_project(launcher *l, const step *s);
void launch_activate(launcher *l, gpu_floats in, int width, gpu_finish finish, gpu_target out);
void launch_gemm(launcher *l, gemm_args *args, int row_blocks, int depth);

/* slabs.c */
bool slabs_suit(const plan *p, int phase);
bool slabs_join_next(const program *p, int index); /* whether that step's kernel may also do the adjust step after it */
void launch_slabs(launcher *l, const step *s);

/* images.c */
void launch_adjust(launcher *l, const step *s);
void launch_pool(launcher *l, const step *s);
void launch_given(launcher *l, const step *s); /* after an embed step's own kernel */

/* matvec.c */
bool matvec_can_be_single(const launcher *l, int input_strips);
matvec_args matvec_for(const launcher *l, matvec_mode mode, const product_input *in);
void matvec_add_part(matvec_args *args, gpu_matrix first, gpu_matrix second, gpu_target out, int column);
void launch_matvec(launcher *l, matvec_args *args, int matrices);

/* experts.c. With a `route`, that step is run too, and its result is never written. */
void launch_route(launcher *l, const step *s);
void launch_experts(launcher *l, const step *route, const step *s);
sort_args launch_sort(launcher *l, const gpu_routing *routing);

/* That sorting makes. */
static inline int most_expert_blocks(int pairs, int experts)
{
    return MIN(pairs, pairs / GEMM_ROWS + experts);
}

/* attention.c, recurrent.c */
enum { MOST_KEY_SIZE = 576, MOST_SIZE_WITH_AXES = 256 };

bool attention_fits(const gpu_properties *device, const cache *c, bool sparse);
attend_args rope_args_of(const launcher *l, const rope *r);
void launch_store(launcher *l, attend_args *args); /* and gives it its `queries` */
void launch_sparse_attend(launcher *l, const step *s);
void launch_attend(launcher *l, const step *s);
void launch_delta(launcher *l, const step *s);
void launch_short_conv(launcher *l, const step *s);
void launch_join(launcher *l, const step *s);

/* A step's kernels read the ring's lines, and then launch_remember sees to it that the run's own are kept. */
gpu_ring ring_of(const launcher *l, const cache *ring, gpu_floats in, gpu_floats more);
void launch_remember(launcher *l, gpu_ring ring);

/* streams.c */
void launch_merge(launcher *l, const step *s);
void launch_spread(launcher *l, const step *s);
void launch_inject(launcher *l, const step *s);

/* blocks.c */
bool selection_fits(const gpu_properties *device, const select_step *s);
void launch_compress(launcher *l, const step *s);
void launch_select(launcher *l, const step *s);
