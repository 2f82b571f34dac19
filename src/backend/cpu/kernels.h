/* The arithmetic of the CPU backend: single-threaded pieces that know the instruction set and nothing of plans.
 * kernels/ holds one source for them, compiled once for each instruction set. */
#pragma once

#include "plan/step.h"

#include <stdalign.h>

#define UNROLLED_FOR _Pragma("GCC unroll 32") for

enum {
    ALIGNMENT = 64,      /* of scratch memory: a cache line, and the widest vector */
    GRAIN = 32,          /* float rows that kernels multiply are padded with zeros to a multiple of this */
    PACKET_VALUES = 256, /* 16 groups of 16 */
    PANEL = 64,          /* outputs of a product, or queries of a wide attention, that are computed together */
    PACKED_LINES = 16,
    TILE_ROWS = 4,
    FEW_ROWS = 16,
    HEAD_BUNDLE = 16,   /* the most query heads in a narrow attention */
    STATE_COLUMNS = 32, /* of a matrix state, that are kept together */
    CHUNK_ROWS = 8,     /* that go through a matrix state together */
    CHUNK_SCRATCH_KEYS = 3 * CHUNK_ROWS + 1,
};

/* Memory that will be needed soon. */
typedef struct extent {
    const uint8_t *at;
    size_t bytes;
} extent;

/* 256 activations in 8 bits. Each 32 share a scale. Value 16g + 4k + j is in byte j of codes[k][g]. */
typedef struct packet {
    alignas(ALIGNMENT) uint32_t codes[4][16];
    float scale[16]; /* with 22 significant bits */
    float sum[16];   /* of the group's values as rounded */
    struct {
        float sum;
        float lift; /* the scale times -ROUNDER, which is exact (kernels/integer_tiles.h) */
    } blocks[8];
} packet;

/* sums[r][o] = line o of the weights times row r. Lines are in the file's layout, or packed. */
typedef struct product {
    quant_type type;
    const uint8_t *lines, *end; /* nothing is read from `end` on */
    size_t line_bytes;
    int inputs, outputs;   /* at most PANEL outputs */
    const void *const *in; /* each row's packets, or its floats if the weights are floats */
    int rows;
    bool packed;
    bool tiled;           /* faster for many rows. It changes the bits only of float weights' sums */
    float (*sums)[PANEL]; /* with room for a multiple of TILE_ROWS rows */
    const void *next;     /* NULL, or a like matrix that is worth asking for once this one ends */
    size_t share_bytes;   /* 0, or about how much of the matrix one thread reads in a row */
    bool one_stream;      /* how memory is asked for ahead; see kernels/bundles.h */
} product;

/* 128 inputs of a trellis weight (plan/weight.h), scaled, rotated and rounded, in the order of kernels/trellis.c. */
typedef struct turned_block {
    uint32_t pairs[TRELLIS_BLOCK / 2];
    uint32_t start; /* of each sum: what the codebook's offset adds */
    float scale;    /* the codebook's step included */
} turned_block;

/* Block b of row r is blocks[b * stride + r]. */
typedef struct turned_rows {
    turned_block *blocks;
    size_t stride;
} turned_rows;

/* The product with one band of a trellis weight, and the rotation of its outputs. */
typedef struct trellis_product {
    trellis_form form;
    const uint8_t *band;
    const uint16_t *out_scales; /* from the band's first output */
    turned_rows in;
    int inputs, rows;
    float *sums; /* TRELLIS_BLOCK for each row */
} trellis_product;

/* One head of a paged cache, for one sequence. Keys and values are padded to a multiple of GRAIN. */
typedef struct head_view {
    quant_type key_type, value_type;
    int key_size, value_size;                  /* padded */
    const uint8_t *keys, *values;              /* of cell 0 in page 0 */
    size_t key_bytes, value_bytes, page_bytes; /* from one to the next */
    const int32_t *pages;
} head_view;

/* A softmax that is under way: its result is values / total. */
typedef struct mixture {
    float *values; /* the sum of exp(score - peak) * value */
    float peak, total;
} mixture;

/* Each query is scaled already and sees cells [first, end). */
typedef struct attention {
    head_view head;
    int count;
    const float *queries[PANEL];
    int32_t first[PANEL], end[PANEL];
    mixture results[PANEL]; /* the caller says where the values go */
    float *scratch;         /* attention_scratch_floats */
} attention;

static inline size_t attention_scratch_floats(int key_size, int value_size)
{
    return (size_t)PANEL * ((size_t)key_size + (size_t)value_size) +
           (size_t)PAGE_CELLS * (MAX(key_size, value_size) + ALIGNMENT / 4);
}

/* Rates keys for some rows: the sum over a row's queries of share * max(0, query . key), or 0 in place of NaN.
 * A rank is an integer that is in the same order as the ratings. */
typedef struct rating {
    quant_type type;
    int key_size;               /* padded */
    const uint8_t *const *keys; /* a multiple of PANEL, and then PANEL more that are only asked for */
    int count;
    int rows, heads;               /* the second is a multiple of four */
    const float *queries, *shares; /* by row and head */
    int32_t *ranks;
    size_t rank_stride; /* from one row to the next */
    float *scratch;     /* for PANEL keys */
} rating;

/* A softmax for each channel that is under way: its result is sums / totals. It starts with peaks of -FLT_MAX. */
typedef struct pooling {
    float *sums, *totals, *peaks;
    int count; /* a multiple of GRAIN */
} pooling;

/* What one row does to a matrix state: S = decay * S + key * change'. */
typedef struct state_update {
    float decay;
    const float *key, *change;
    const float *line_decays; /* NULL, or in place of `decay` one for each line of the state */
} state_update;

/* What all columns of a state share for one row. `overlap` is key . query. */
typedef struct row_factors {
    float decay, beta, overlap;
} row_factors;

/* One sweep down STATE_COLUMNS columns of a state. It makes the update that is due, and from the state that this gives
 * works out the next row's change and result. Without a key, either half is left out. */
typedef struct state_pass {
    const float *from;
    float *to; /* may be `from`; unused without an update */
    int key_size;
    state_update update;

    const float *key, *query;
    row_factors factors;
    float *values; /* which become the results */
    float *change; /* may be the update's */
} state_pass;

/* CHUNK_ROWS rows through a whole state, with all their updates made. */
typedef struct state_chunk {
    float *state;
    int key_size, columns;      /* the second is a multiple of STATE_COLUMNS */
    const float *keys;          /* the rows' keys and then their queries, each padded to a multiple of GRAIN */
    float *values;              /* by row; they become the results */
    const row_factors *factors; /* whose overlaps are not read */
    const extent *later;        /* asked for on the way */
    int later_count;

    /* NULL, or for each row what each line of the state decays by, padded as the keys are. The factors' decays are
     * then 1, and the scratch has room for CHUNK_SCRATCH_KEYS keys. */
    const float *line_decays;
    float *scratch;
} state_chunk;

/* Counts are free, and a result may take the place of an operand. */
typedef struct kernels {
    void (*quantize)(packet *out, const float *in, int count); /* count is a multiple of 32 */
    void (*multiply_blocks)(const product *p);
    void (*multiply_floats)(const product *p); /* at most FEW_ROWS unless tiled */

    /* Writes row 0 of `out`. `in` is padded to a multiple of GRAIN, and `scales` to whole blocks. */
    void (*turn_row)(trellis_codebook codebook, const float *in, const uint16_t *scales, int count, turned_rows out);
    void (*multiply_trellis)(const trellis_product *p);

    /* Packed lines take the same bytes, once their number is rounded up to a multiple of PACKED_LINES. */
    bool (*can_pack)(quant_type type);
    void (*pack)(const product *lines, uint8_t *packed);
    void (*multiply_packed)(const product *p);
    void (*decode_packed)(const product *lines, int line, float *out);

    void (*attend_narrow)(attention *a); /* up to HEAD_BUNDLE queries that all see the same cells */
    void (*attend_wide)(attention *a);
    void (*rate)(const rating *r);
    int (*count_ranks)(const int32_t *ranks, int count, int32_t least); /* those from `least` up */
    void (*pool)(const pooling *p, const float *values, const float *scores);
    void (*pass_state)(const state_pass *p);
    void (*pass_chunk)(const state_chunk *c);

    float (*dot)(const float *a, const float *b, int count);
    float (*sum)(const float *values, int count);
    void (*scale)(float *out, const float *in, float factor, const float *gain, int count); /* gain may be NULL */
    void (*add_scaled)(float *out, const float *base, const float *in, float factor, int count);
    void (*glu)(glu kind, float *out, const float *gate, const float *up, int count);
    void (*gate)(float *values, const float *gate, int count); /* values *= sigmoid(gate) */
    void (*silu)(float *values, int count);
    void (*gelu)(float *values, int count);
    void (*shift)(float *out, const float *in, float addend, int count);
    void (*clamp)(float *values, float least, float most, int count); /* keeps a NaN */
    void (*soft_cap)(float *values, float cap, int count);
    void (*exp)(float *values, float shift, int count);          /* values = exp(values - shift) */
    void (*to_halves)(const float *in, void *out, size_t count); /* count is a multiple of GRAIN */

    /* Each of 2 * pairs values becomes itself times its cosine, plus the other of its pair times its sine. */
    void (*turn)(float *values, const float *cosines, const float *sines, int pairs, bool adjacent);

    /* out[i] = the sum over t of taps[t * tap_stride + i] * in[t][i] */
    void (*convolve)(float *out, const float *const *in, const float *taps, size_t tap_stride, int tap_count,
                     int count);

    /* out[i] = the sum over t of shares[t] * in[t][i] */
    void (*blend)(float *out, const float *const *in, const float *shares, int share_count, int count);

    int tiled_rows;  /* from which `tiled` pays for quantized weights */
    bool one_stream; /* for `product`; it depends on the processor, and not on the instruction set */
} kernels;

/* Each fills in what its instruction set has. VNNI has only the integer products, and builds on AVX2 or AVX-512. */
void kernels_plain(kernels *k);
void kernels_avx2(kernels *k);
void kernels_avx512(kernels *k);
void kernels_neon(kernels *k);
void install_blocks_avxvnni(kernels *k);
void install_blocks_avx512vnni(kernels *k);

static inline bool is_float_type(quant_type type)
{
    return type == QUANT_F32 || type == QUANT_F16 || type == QUANT_BF16 || type == QUANT_F8_E4M3;
}
