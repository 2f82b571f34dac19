/* What the host passes to each kernel, and the layouts that both sides must agree on. C and CUDA C++.
 *
 * Every kernel takes one struct, which starts with a `stamp`: NULL, or where to write the time at which its inputs
 * were ready. Kernels may start before the one ahead of them has ended; see await_inputs in common.cuh. */
#pragma once

#include "plan/batch.h"
#include "quant/quant.h"

#ifdef __CUDACC__
#define BOTH_SIDES static constexpr __host__ __device__
#elif defined(__cplusplus)
#define BOTH_SIDES static constexpr
#else
#define BOTH_SIDES static inline
#endif

/* Whether the sums are made in cuda/, for NVIDIA's tensor cores, or in hip/. */
#ifdef HEARTH_HIP
#define HAS_MMA 0
#else
#define HAS_MMA 1
#endif

enum {
    WARP = 32,
    FEW_ROWS = 16,       /* that matvec multiplies by each weight that it reads */
    MATVEC_ROWS = 64,    /* up to here, products go through matvec, FEW_ROWS at a time */
    STRIP = 256,         /* inputs of one line that are fetched and unpacked together */
    TILE_LINES = 16,     /* outputs of one tensor-core product */
    WEIGHT_SLACK = 1280, /* zero bytes after a weight: a last strip is read whole even where the line ends sooner */
    RING_SLOTS = 32,     /* of a convolution's ring, indexed by cell */
};

/* ---- Operands ---- */

typedef enum gpu_format {
    FORMAT_FLOAT,
    FORMAT_HALF,   /* f16, each four in the order 0, 2, 1, 3, in which weights unpack most cheaply */
    FORMAT_PACKED, /* the same, with pieces of eight in the order that matvec loads them: see packed_piece */
} gpu_format;

typedef struct gpu_target {
    void *data;
    int pitch; /* values in a row; or strips, if packed */
    gpu_format format;
} gpu_target;

typedef struct gpu_floats {
    const float *data; /* NULL for none */
    int pitch;
} gpu_floats;

typedef struct gpu_norm {
    const float *gain;
    float epsilon; /* 0 for none */
    int width;
} gpu_norm;

/* Where a piece of eight values lies, in units of 16 bytes. In matvec, lane (row, t) owns values 64t to 64t + 63 of
 * a strip; this order makes each of its eight loads contiguous over the warp. */
enum { PIECE_STEP = FEW_ROWS * 4, STRIP_PIECES = 8 * PIECE_STEP };

BOTH_SIDES unsigned packed_piece(unsigned strips, unsigned row_number, unsigned column)
{
    return (row_number / FEW_ROWS * strips + column / STRIP) * STRIP_PIECES + column / 8 % 8 * PIECE_STEP +
           row_number % FEW_ROWS * 4 + column / 64 % 4;
}

/* ---- Weights ---- */

typedef struct gpu_codebooks {
    uint64_t iq1[2048], iq2_xxs[256], iq2_xs[512], iq2_s[1024];
    uint32_t iq3_xxs[256], iq3_s[512];
} gpu_codebooks;

/* In the file's layout. Matrix m is at table[m] if there is a table, else at data + m * outputs * line_bytes. */
typedef struct gpu_matrix {
    const uint8_t *data;
    const uint8_t *const *table;
    const float *bias;  /* [matrix][output] */
    const float *scale; /* [matrix] */
    int type, inputs, outputs;
    int line_bytes, strip_bytes;
} gpu_matrix;

/* Each kernel for a few rows is built once for each of these sets of types, and a launch takes the first that has all
 * of its own. Code that lies more than about 40 KB from a kernel's start was slow the first time it ran: on an H100
 * that cost 1 to 4 us in each launch. */
#define TYPE_BIT(type) ((uint64_t)1 << (type))
#define ALL_TYPES (~(uint64_t)0)
#define COMMON_TYPES /* those of Q4_K_M and Q8_0 files, with their fallbacks and routers */                            \
    (TYPE_BIT(QUANT_Q4_K) | TYPE_BIT(QUANT_Q5_K) | TYPE_BIT(QUANT_Q6_K) | TYPE_BIT(QUANT_Q8_0) |                       \
     TYPE_BIT(QUANT_Q5_0) | TYPE_BIT(QUANT_F32))
#define EACH_TYPE_SET(visit, ...)                                                                                      \
    visit(TYPE_BIT(QUANT_Q4_K), __VA_ARGS__), visit(TYPE_BIT(QUANT_Q6_K), __VA_ARGS__),                                \
        visit(TYPE_BIT(QUANT_Q5_0), __VA_ARGS__), visit(TYPE_BIT(QUANT_Q4_K) | TYPE_BIT(QUANT_F32), __VA_ARGS__),      \
        visit(TYPE_BIT(QUANT_Q4_K) | TYPE_BIT(QUANT_Q5_K), __VA_ARGS__),                                               \
        visit(TYPE_BIT(QUANT_Q4_K) | TYPE_BIT(QUANT_Q6_K), __VA_ARGS__),                                               \
        visit(TYPE_BIT(QUANT_Q8_0) | TYPE_BIT(QUANT_F32), __VA_ARGS__), visit(TYPE_BIT(QUANT_IQ4_XS), __VA_ARGS__),    \
        visit(COMMON_TYPES, __VA_ARGS__), visit(ALL_TYPES, __VA_ARGS__)

/* Float types get 16 bytes of padding after each lane's 64 values, so that lanes meet different banks. */
BOTH_SIDES int strip_is_padded(int strip_bytes)
{
    return strip_bytes >= 512;
}

/* They also have fewer lines in a tile, which keeps a stage near four kilobytes. */
BOTH_SIDES int staged_lines(int strip_bytes)
{
    return strip_bytes == 1024 ? 4 : strip_bytes == 512 ? 8 : TILE_LINES;
}

/* The room for one line's strip in shared memory: it is fetched in aligned pieces of 16 bytes, from any address. */
BOTH_SIDES int staged_pitch(int type, int strip_bytes)
{
    if (strip_is_padded(strip_bytes))
        return strip_bytes + 64;
    if (type == QUANT_Q4_K || type == QUANT_Q5_K)
        return strip_bytes;
    return ((strip_bytes + 30) / 16 | 1) * 16;
}

/* ---- Products ---- */

/* What follows the sums, as in project_step. */
typedef struct gpu_finish {
    int glu;
    float scale, soft_cap;
    gpu_floats up, add;
} gpu_finish;

/* One matrix; or two, each with half of a block's warps or as `first_warps` says: gate and up of a GLU, or the
 * routed and the shared experts' down. A job is `lines` outputs of both. */
typedef struct product_part {
    gpu_matrix w[2];
    gpu_target out;
    int column; /* of its first output in `out` */
    int lines, jobs, first_warps;
    int chains; /* strips s, s + chains, ... are summed in turn, and then the chains: the order is set by the shape */
    int first_block, jobs_per_block;
    int sums; /* for each chain in a block: a run of TILE_LINES floats for each row of each tile */
} product_part;

BOTH_SIDES int sides_of(const product_part *part)
{
    return part->w[1].outputs ? 2 : 1;
}

enum { MAX_PARTS = 4, MOST_EXPERTS = 1024, MOST_USED = 16 };

/* How rows find their experts: from `routes` if there are some, else from the router's bare products. */
typedef struct gpu_routing {
    gpu_floats routes, products;
    const float *bias, *choice_bias, *expert_scale;
    float logit_scale, scale;
    int experts, used, groups, groups_used;
    bool sigmoid, renormalize;
} gpu_routing;

/* Else the chosen experts' logits are all that matters to their weights. */
BOTH_SIDES bool needs_whole_softmax(const gpu_routing *r)
{
    return !r->sigmoid && (!r->renormalize || r->choice_bias || r->groups > 1);
}

/* Only the kernels that have all of COMMON_TYPES can follow any other. */
BOTH_SIDES bool is_usual_routing(const gpu_routing *r)
{
    return r->routes.data || (r->experts <= 8 * WARP && !r->bias && r->groups <= 1 && !needs_whole_softmax(r));
}

BOTH_SIDES bool has_common_types(uint64_t types)
{
    return (types & COMMON_TYPES) == COMMON_TYPES;
}

typedef enum matvec_mode { MATVEC_DENSE, MATVEC_EXPERTS_UP, MATVEC_EXPERTS_DOWN } matvec_mode;

enum { MATVEC_THREADS = 256, MATVEC_WARPS = MATVEC_THREADS / WARP, MATVEC_MAX_STAGES = 4 };

/* A pair is one row's choice of one expert, and a group is up to eight pairs with the same expert. */
enum { MAX_PAIRS = FEW_ROWS * MOST_USED };

typedef struct expert_group {
    int expert, first_place, count;
    uint32_t rows; /* four bits each */
} expert_group;

typedef struct expert_pair {
    float weight;
    uint16_t expert, place; /* the pairs of a group have consecutive places */
} expert_pair;

/* For FEW_ROWS rows. Groups and places vary from run to run; no result depends on them. */
typedef struct expert_groups {
    expert_group groups[MAX_PAIRS];
    expert_pair pairs[MAX_PAIRS]; /* by row and choice */
    int count, unused[3];
} expert_groups;

typedef struct group_args {
    uint64_t *stamp;
    gpu_routing routing;
    int rows;
    expert_groups *out;
} group_args;

/* The grid is (run of FEW_ROWS rows or of a wide kernel's, block, 1 or more).
 * Dense: a block does consecutive jobs of one part; the third index picks one of grouped matrices.
 * Experts up: a block does one job for at most `jobs_per_block` groups, which the third index picks; or, for a single
 * row, consecutive jobs of the choice that it picks. The result has a run of FEW_ROWS rows for each group.
 * Experts down: a block does one job for all groups and the shared expert. */
typedef struct matvec_args {
    uint64_t *stamp;
    matvec_mode mode;
    int rows, part_count;
    bool single; /* for the kernels of single.cuh */
    int stages, stage_bytes;
    int sums_at, extra_at; /* in shared memory, after the stages */
    bool input_is_old;     /* `in` was written before the previous kernel */
    bool has_biases;       /* or scales, in any matrix */
    bool has_inboxes;      /* at `extra_at`, for the activations of cuda/wide.cuh */
    int input_strips;      /* of a single row, in shared memory */
    gpu_target packed;     /* the input; without data, a single row's blocks make their own from `in` */
    gpu_floats in;
    gpu_norm norm;
    gpu_finish finish;
    const gpu_codebooks *codebooks;
    int group_columns; /* of `out`, for each of grouped matrices */

    const expert_groups *groups; /* NULL for a single row, whose warps each work the routing out */
    int most_groups;
    int wave;         /* the groups are cut into a multiple of this many shares, which fill the device */
    int shared_piece; /* where the shared expert's hidden values lie, from `packed` */
    gpu_floats shared_logit;
    gpu_routing routing;
    product_part parts[MAX_PARTS];
} matvec_args;

/* Norms and rounds the input of a product. With groups, each is padded to `group_pitch` columns, and the values that
 * its matrix does not take go to `carry`. */
typedef struct prepare_args {
    uint64_t *stamp;
    gpu_floats in;
    gpu_norm norm;
    gpu_target out;
    int group_width, group_pitch;
    gpu_target carry;
    int carry_column, carry_pitch;
} prepare_args;

/* The padding keeps the rows that neighbouring lanes touch in different banks. */
enum { GEMM_THREADS = 128, GEMM_ROWS = 64, GEMM_ROW_BYTES = STRIP * 2 + 16 };

/* A run of places that share an expert. */
typedef struct gemm_block {
    int expert, first, count;
} gemm_block;

/* Dense: grid (lines, rows, splits or groups) writes bare sums. Experts: grid (lines, blocks) finishes its results. */
typedef struct gemm_args {
    uint64_t *stamp;
    gpu_matrix w, up;
    int glu;
    const uint16_t *in;
    int in_pitch, rows;
    gpu_target out;
    int column;
    int split_strips, split_rows;   /* a split's strips, and the rows of `out` from one split to the next */
    int group_pitch, group_columns; /* of `in` and `out`, for grouped matrices */
    const gemm_block *blocks;
    const int *block_count, *row_at;
    int first_expert, end_expert; /* blocks of others are left out */
    int weights_at, up_at;        /* in shared memory */
    const gpu_codebooks *codebooks;
} gemm_args;

/* Lines of a matrix as f16, for the BLAS; or, with `tokens` or floats for a target, rows of an embedding table. */
typedef struct unpack_args {
    uint64_t *stamp;
    gpu_matrix w;
    int lines;
    const row *tokens;
    float scale;
    gpu_target out;
    const gpu_codebooks *codebooks;
} unpack_args;

/* Adds up the splits of bare sums, whose matrices lie side by side, and finishes them. */
typedef struct finish_args {
    uint64_t *stamp;
    gpu_floats sums;
    int splits, split_rows;
    gpu_matrix w[MAX_PARTS];
    int matrix_count, width;
    gpu_finish finish;
    gpu_target out;
} finish_args;

/* ---- Experts for many rows ---- */

enum { ROUTE_WARPS = 4, SORT_THREADS = 1024 };

typedef struct route_args {
    uint64_t *stamp;
    gpu_routing routing;
    int rows;
    gpu_target out;
} route_args;

typedef struct sort_args {
    uint64_t *stamp;
    gpu_routing routing;
    int rows;
    int *place, *row_at, *block_count;
    gemm_block *blocks;
} sort_args;

typedef struct mix_args {
    uint64_t *stamp;
    gpu_routing routing;
    const int *place;
    gpu_floats results, shared, shared_logit;
    gpu_finish finish;
    int width;
    gpu_target out;
} mix_args;

/* ---- Attention ---- */

/* One side of a paged cache: [page][head] runs of PAGE_CELLS cells' codes, and after them their f16 scales, if any. */
typedef struct gpu_cells {
    uint8_t *data;
    int type, size, run_bytes;
} gpu_cells;

enum { PARTIAL_TAIL = 4 }; /* floats after the values of a split's result */

typedef struct attend_args {
    uint64_t *stamp;
    const row *rows;
    const span *spans;
    const int32_t *pages;
    int row_count, span_count, table_length;

    gpu_floats q, k, v;
    uint16_t *queries; /* [row][head][key], normed and turned */
    gpu_norm q_norm, k_norm, v_norm;
    const float *frequencies;
    int rope_pairs, rope_offset;
    float rope_magnitude;
    bool rope_adjacent, gated;

    gpu_cells keys, values; /* values.data is NULL if they are the start of the keys */
    int heads, cache_heads, window;
    float scale;
    const float *sinks;

    /* A block's warps divide its queries (16 each), the cells of a tile, and the values of a head. */
    int query_warps, cell_warps, value_warps;
    bool by_row;     /* a block's queries are heads of one row, not of a stretch of a span */
    int splits;      /* the most that a block's cells are cut into; each has at least two tiles */
    float *partials; /* [row][head][split] of values, top score and total; NULL if the grid has one split */
    int partial_splits;
    gpu_target out;
} attend_args;

/* ---- Recurrent mixers ---- */

enum { DELTA_THREADS = 256, DELTA_SIZE = 128, DELTA_SLICE = 32, DELTA_CHUNK = 16 };

/* A tentative row, as one slice of a head's columns needs it. */
typedef struct delta_record {
    float key[DELTA_SIZE], change[DELTA_SLICE], decay, unused[3];
} delta_record;

/* Shared memory for a chunk of rows. */
typedef struct delta_chunk {
    float query[DELTA_CHUNK][DELTA_SIZE], key[DELTA_CHUNK][DELTA_SIZE], value[DELTA_CHUNK][DELTA_SIZE];
    float result[DELTA_CHUNK][DELTA_SIZE];
    float scalars[DELTA_CHUNK][4]; /* decay, beta, query . key */
} delta_chunk;

typedef struct conv_args {
    uint64_t *stamp;
    const row *rows;
    const span *spans;
    gpu_floats in;
    const float *taps;
    int tap_count, channels;
    float *ring; /* [sequence][RING_SLOTS][channel] */
    gpu_target out;
} conv_args;

typedef struct delta_args {
    conv_args conv;
    gpu_floats gate, alpha, beta;
    const float *decay, *alpha_bias;
    gpu_norm norm;
    int key_heads, heads, key_size, value_size, row_count, span_count;
    float *state;      /* [sequence][head][value][key] */
    delta_record *log; /* [sequence][head][MAX_TENTATIVE][slice] */
    float *raw;        /* [row][head][value], between the two kernels for long spans */
} delta_args;

/* ---- Rows ---- */

enum { ROW_THREADS = 256, MOST_THREADS = 1024 };

typedef struct combine_args {
    uint64_t *stamp;
    gpu_floats a, b;
    gpu_norm a_norm, b_norm;
    float scale;
    int width;
    gpu_target out;
    int glu; /* of a product */
} combine_args;

typedef struct join_args {
    uint64_t *stamp;
    const row *rows;
    const span *spans;
    gpu_floats in, state;
    gpu_norm norm, state_norms[2]; /* each as wide as a line, also if it is off */
    float *ring;                   /* [sequence][RING_SLOTS][channel] */
    gpu_target out;
} join_args;

/* Rows of 32-bit words; row r comes from row which[r], if there is such a list. */
typedef struct copy_args {
    uint64_t *stamp;
    const uint32_t *from;
    uint32_t *to;
    const int32_t *which;
    int words, from_pitch, to_pitch;
} copy_args;

enum { PICK_RUN = 256, PICK_CAPACITY = 1024 };

typedef struct pick_args {
    uint64_t *stamp;
    gpu_floats logits;
    int width, count;
    uint64_t *peaks; /* the best of each PICK_RUN logits */
    candidate *out;
} pick_args;

typedef struct sweep_args {
    uint64_t *stamp;
    const void *data;
    size_t bytes;
    uint32_t *sink;
} sweep_args;

/* ---- The kernels ---- */

typedef struct gpu_kernel {
    const void *function;
    const char *name;
} gpu_kernel;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_matvec_dense[], kernel_matvec_up[], kernel_matvec_down[]; /* by set */
extern const gpu_kernel kernel_wide_16[], kernel_wide_32[];                              /* likewise, if HAS_MMA */
extern const gpu_kernel kernel_single_dense[], kernel_single_up[], kernel_single_down[];
extern const gpu_kernel kernel_prepare, kernel_gemm, kernel_unpack, kernel_finish;
extern const gpu_kernel kernel_route, kernel_group, kernel_sort, kernel_mix;
extern const gpu_kernel kernel_store_128, kernel_store_256, kernel_store_576; /* by the largest head */
extern const gpu_kernel kernel_attend_64, kernel_attend_128, kernel_attend_256, kernel_attend_512, kernel_attend_any;
extern const gpu_kernel kernel_prompt_64, kernel_prompt_128, kernel_prompt_256, kernel_prompt_any, kernel_merge;
extern const gpu_kernel kernel_delta, kernel_delta_scan, kernel_delta_finish, kernel_short_conv, kernel_join;
extern const gpu_kernel kernel_combine, kernel_combine_fours, kernel_combine_product;
extern const gpu_kernel kernel_copy, kernel_peaks, kernel_pick, kernel_sweep;

#ifdef __cplusplus
}
#endif
