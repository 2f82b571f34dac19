/* What products.c, product_shapes.c, trellis.c and experts.c share. Up to FEW_ROWS rows a product is bound by memory
 * and runs as dot products; with more it runs in tiles. */
#pragma once

#include "backend/shader/dispatch.h"
#include "backend/shader/shaders/product_args.h"

enum {
    FEW_ROWS = EXACT_ROWS, /* at most 32: expert_matvec.comp has a bit for each */
    LEAST_TILE_ROWS = 32,
    MOST_SPLITS = 16,
    MOST_SPLIT_BYTES = 16 << 20,
    MOST_FUSED_EXPERTS = 512, /* for one row, the product that needs the routes chooses them */
    CHUNK_VALUES = 32,
    PIECE_VALUES = 16,
};

typedef struct product_args product_args;

/* ---- How a product is spread over threads (product_shapes.c) ---- */

typedef struct product_size {
    quant_type type; /* of its largest matrix */
    int inputs;
    int lines; /* that one row meets, in all matrices */
    bool has_floats, has_codes, has_tables, normed, paired;
    int used, experts; /* 0 for a dense product */
    bool is_grouped;
    bool is_down; /* of experts: for one row it ends with the mix */
} product_size;

typedef struct product_shape {
    bool tiled;
    unsigned options; /* WITH_INT8, WITH_FLOATS, WITH_STAGING, WITH_EARLY_FETCH, WITH_TILES */
    unsigned without; /* features */
    int threads, subgroup;
    int lanes, lines, rows;
    int run, window; /* as the constants of those names */
    int splits;      /* of the inputs, if above 1: for dense tiles, and for a trellis with few rows */
    int outputs;     /* of a workgroup */
} product_shape;

void size_add_matrix(product_size *size, const weight *w, int lines);
product_shape shape_of_product(dispatcher *d, const product_size *size);

/* The most that a trellis with few rows can get, whatever the tuner chooses. */
int most_trellis_splits(const product_size *size);

/* Tiles like those of another product of the same step. */
product_shape shape_of_tiles(const dispatcher *d, const product_size *size, product_shape like);

/* ---- Products (products.c) ---- */

/* Rows of floats, and the forms that products have had made of them. */
typedef struct product_input {
    floats values;
    norm norm;
    int rows, width;
    int groups, group_width;
    bool of_choices; /* it has a row for each choice of an expert */
    bool is_shared;  /* among products, which may want different planes */
    range prepared;
    bool is_prepared;
    unsigned prepared_with; /* options */
} product_input;

product_input input_of(dispatcher *d, floats values, int rows, int width, norm n);

/* A dispatch on its way. */
typedef struct product_call {
    dispatch_call call;
    product_args args;
    unsigned terms;
} product_call;

product_call call_with_input(const dispatcher *d, const product_input *in, unsigned options);
void set_shape(const dispatcher *d, product_call *c, const product_shape *shape);

/* Fills in all that follows from the input and the shape, and prepares the input if that is needed. */
product_call begin_product(dispatcher *d, product_input *in, const product_size *size, const product_shape *shape);

/* The form, the bias and the factor of a part. Its lines and where they are is left to the caller. */
void set_part(const dispatcher *d, product_call *c, int part, const weight *w, const weight *bias);

void set_routes(product_call *c, floats routes);
void set_add(product_call *c, floats add);
void send_product(dispatcher *d, product_call *c, floats out);

/* As a project step has it. `factor` multiplies the first matrix's products; it and `scale` are 1 if 0. */
typedef struct dense_product {
    const weight *w[MAX_MATRICES], *bias[MAX_MATRICES];
    floats out, up, add;
    glu glu;
    float factor, scale, soft_cap;
    int needed; /* the outputs of the only matrix that anything reads; 0 for all */
} dense_product;

void multiply_dense(dispatcher *d, product_input *in, const dense_product *p);
void set_finish(product_call *c, const dense_product *p); /* all that follows the biases */

/* A dispatch takes a matrix from a line on, within one bank, and so many lines in all. */
range lines_from(const dispatcher *d, const weight *w, int first);
int lines_in_bank(const dispatcher *d, const weight *w, int first);
int most_dense_lines(const dispatcher *d, int inputs, const product_shape *shape);

/* Accepts NULL. */
bool check_product_matrix(const weight *w, error *err);
