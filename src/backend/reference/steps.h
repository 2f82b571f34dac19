/* What the reference's steps share. Values between steps are floats; within a step everything is a double. */
#pragma once

#include "plan/backend.h"

/* What a step sees of one run. */
typedef struct run_view {
    const plan *plan;
    const program_limits *limits;
    const batch *batch;
    float *const *values; /* by id */
    void *const *caches;  /* in the plan's order */
    int rows;             /* of this step: all, or the wanted ones */
    arena *scratch;       /* emptied after the step */
} run_view;

/* Each is false if memory is short. */
bool reference_embed(const run_view *run, const step *s);
bool reference_project(const run_view *run, const step *s);
bool reference_combine(const run_view *run, const step *s);
bool reference_adjust(const run_view *run, const step *s);
bool reference_gather(const run_view *run, const step *s);
bool reference_route(const run_view *run, const step *s);
bool reference_experts(const run_view *run, const step *s);
bool reference_attend(const run_view *run, const step *s);
bool reference_delta(const run_view *run, const step *s);
bool reference_short_conv(const run_view *run, const step *s);
bool reference_join(const run_view *run, const step *s);
bool reference_merge(const run_view *run, const step *s);
bool reference_spread(const run_view *run, const step *s);
bool reference_lookup(const run_view *run, const step *s);
bool reference_inject(const run_view *run, const step *s);
bool reference_compress(const run_view *run, const step *s);
bool reference_select(const run_view *run, const step *s);
bool reference_sparse_attend(const run_view *run, const step *s);

/* The size of one page of a paged cache, or of one sequence's ring or matrix cache. */
size_t reference_page_bytes(const cache *c);
size_t reference_ring_bytes(const cache *c);
size_t reference_matrix_bytes(const cache *c);

/* For copy_cache. `memory` is that of the whole cache. */
void reference_copy_page(const cache *c, void *memory, const cache_copy *copy);
void reference_copy_ring(const cache *c, void *memory, const cache_copy *copy);
void reference_copy_matrix(const cache *c, void *memory, const cache_copy *copy);

/* Rows of doubles, one after another. `data` is NULL if memory was short. */
typedef struct grid {
    double *data;
    int rows, width;
} grid;

static inline double *grid_row(grid g, int r)
{
    return g.data + (size_t)r * (size_t)g.width;
}

grid grid_zeros(const run_view *run, int rows, int width);
grid grid_load(const run_view *run, value v);
void grid_store(const run_view *run, grid g, value v);

/* Norms each run of `width` values in `g`: rows, heads, or whatever else lies side by side. */
void grid_norm(grid g, norm n, int width);

/* The first `inputs` values of each row of `x` times one matrix of `w`, into `y` from column `first`. */
bool grid_multiply(const run_view *run, const weight *w, int matrix, grid x, grid y, int first);

/* Adds a line of `bias`, which may be NULL, to each row from column `first`. */
void grid_add_bias(grid g, const weight *bias, int line, int first);

/* The line of a ring that holds the input of `index`. */
double *ring_line(const run_view *run, const cache *ring, int sequence, int index);

/* Remembers each row of `x`, and replaces it by the convolution that ends with it. Taps are spread over the ring. */
void ring_convolve(const run_view *run, const cache *ring, const weight *taps, grid x);

/* One head of a paged cache, at the token `index`. */
typedef struct cell_place {
    const cache *cache;
    int sequence, index, head;
} cell_place;

/* `contents` is unused if the cache has its value in its key. */
void cell_write(const run_view *run, cell_place at, const double *key, const double *contents);
void cell_read(const run_view *run, cell_place at, double *key, double *contents);

float *run_row(const run_view *run, value v, int r);

/* Of an F32 weight, whose data need not be aligned. */
double weight_number(const weight *w, int line, int column);

double math_dot(const double *a, const double *b, int count);
double math_sigmoid(double x);
double math_softplus(double x);
double math_clamp(double x, double least, double most); /* unlike fmin and fmax, keeps a NaN */
double math_glu(glu kind, double gate, double up);
void math_norm(double *x, int count, norm n);
void math_turn(double *head, const rope *r, int position);
void math_turn_row(double *head, const attend_step *a, const row *at); /* on each pair's own axis */
