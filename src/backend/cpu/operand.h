/* Rows made ready for products, and the products themselves. For project, route and experts. */
#pragma once

#include "backend/cpu/steps.h"

enum { ROW_BLOCK = 256 }; /* the most rows in one product */

/* Rows of one width, in each form that their weights need. */
typedef struct operand {
    int width;
    bool has_floats, has_packets;
    float *floats;
    packet *packets;
} operand;

/* First say which weights it meets (NULL is none), then carve it. */
void operand_meets(operand *o, const weight *w);
void operand_carve(operand *o, carver *scratch, size_t rows);

float *operand_floats(const operand *o, size_t r);

/* Row r becomes norm(x). `x` may be the row's own floats. */
void operand_set(const operand *o, const kernels *k, size_t r, const float *x, norm n);

/* Sets every row of the step from a value. */
void operand_load(const operand *o, const step_run *run, value in, norm n);

/* A trellis weight needs rows of its own, since each matrix scales them before it rotates them. For another weight, or
 * for NULL, these two do nothing. `x` is a row of an operand's floats, and `index` says which matrix it meets. */
turned_rows turned_carve(const weight *w, carver *scratch, size_t rows);
void turned_set(turned_rows t, const kernels *k, size_t r, const float *x, const weight *w, int index);

/* Some outputs of one matrix, for some rows of an operand. */
typedef struct patch {
    int first_output, outputs;
    int first_row, rows;
    const int32_t *chosen; /* NULL, or the operand's row for each of these */
} patch;

/* How a product is cut into tasks. Neighbouring tasks have the same rows and neighbouring outputs. */
typedef struct patch_grid {
    int outputs, rows;
    int width; /* of a patch */
    int across, count;
} patch_grid;

/* For the first `outputs` of `w`. `alongside` says how many such products share the threads. */
patch_grid grid_for(const step_run *run, const weight *w, int outputs, int rows, int alongside);
patch grid_patch(const patch_grid *grid, int index);

typedef struct patch_sums {
    bool is_band; /* of a trellis */
    union {
        alignas(ALIGNMENT) float rows[ROW_BLOCK][PANEL];
        float band[ROW_BLOCK * TRELLIS_BLOCK];
    };
} patch_sums;

static inline float *patch_row(patch_sums *sums, int i)
{
    return sums->is_band ? sums->band + (size_t)i * TRELLIS_BLOCK : sums->rows[i];
}

/* One matrix of a weight, wherever it lies. */
typedef struct matrix {
    const weight *shape;
    int index;
    const void *data;
    const weight *bias; /* NULL, or a line for each matrix */
    const void *packed; /* NULL, or the copy of the whole weight to read in place of `data` */
    const void *next;   /* as in a product */
    turned_rows turned; /* what a trellis meets in place of the operand, counted without `chosen` */
} matrix;

/* Some lines of a weight that has one matrix. */
static inline pool_reading matrix_reading(matrix m, int first_output, int outputs)
{
    size_t line_bytes = weight_line_bytes(m.shape);
    return (pool_reading){{(const char *)(m.packed ? m.packed : m.data) + (size_t)first_output * line_bytes},
                          (size_t)MIN(outputs, m.shape->outputs - first_output) * line_bytes};
}

void multiply_patch(const step_run *run, matrix m, const operand *in, const patch *where, patch_sums *sums);
