/* Products with EXL3 weights. A product has three stages: its input is scaled and rotated, for each matrix anew; that
 * is multiplied by the codes; and the sums are rotated, scaled and finished. For few rows one shader does the first
 * two. The last needs the whole sums of a band, which several workgroups have made, and so is a dispatch of its own. */
#pragma once

#include "backend/shader/products.h"

static inline bool is_trellis(const weight *w)
{
    return quant_is_trellis(w->type);
}

/* The matrices of `p` that are of a trellis type. */
void multiply_dense_trellis(dispatcher *d, const product_input *in, const dense_product *p);

/* ---- Its stages, for routed experts ---- */

typedef struct trellis_matrix {
    const weight *w, *bias;
    int lines;  /* that are needed */
    int column; /* of its first result */
} trellis_matrix;

typedef struct trellis_product {
    const product_input *in;
    product_size size;
    trellis_matrix matrices[MAX_MATRICES];
    int count;

    product_shape shape;
    int items, splits, split_chunks;
    range rotated, sums;
} trellis_product;

void trellis_add_matrix(trellis_product *t, trellis_matrix m);

/* Takes the product's room, and for tiles rotates its input. */
void trellis_begin(dispatcher *d, trellis_product *t, product_shape shape, floats routes);

/* A dispatch for sums. Its parts have one type, and their bands follow one another. The caller says where the weights
 * are, fills in the side of the grid that counts items, and sends it with `out`. */
typedef struct trellis_call {
    product_call product;
    int parts;
    range out;
} trellis_call;

trellis_call trellis_begin_sums(const dispatcher *d, const trellis_product *t);
void trellis_add_part(const dispatcher *d, const trellis_product *t, trellis_call *c, int matrix, int first, int lines);

/* Where a call that has all the matrices, and chooses one row's experts, leaves the routes. */
floats trellis_add_routes(const trellis_product *t, trellis_call *c);

/* With the biases. `scales` must live until the call is sent. */
product_call trellis_begin_finish(const dispatcher *d, const trellis_product *t, bool paired, banks *scales);
