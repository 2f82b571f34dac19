/* The arguments of the shaders that attention.c dispatches. C and GLSL. */

#define LEAST_TILES 2 /* in a split: a merge takes about as long as a tile */

/* A cache as its shaders find it. Sizes count 16 bytes, and a run is one head's cells in a page. */
struct pages_args {
    int table_length, pages_per_bank, page_size;
    int heads, key_run, value_run;
    int padding_a, padding_b; /* HLSL starts what follows a struct at a multiple of 16 bytes */
};

/* Of q, k or v. A width of 0 is no norm. */
struct head_args {
    int offset, pitch, norm_width;
    float epsilon;
};

#ifndef VULKAN
typedef struct pages_args pages_args;
typedef struct head_args head_args;
#endif

struct store_args {
    pages_args pages;
    head_args q, k, v;
    int heads, query_stride;
    int gains; /* a bit for each of q, k and v that has one */
    int rope_pairs, rope_offset, rope_adjacent;
    float rope_magnitude;
};

struct attend_args {
    pages_args pages;
    int heads, window, has_sinks;
    int gated, gate_offset, gate_pitch, gate_stride;
    int out_offset, out_pitch;
    int by_row, span_count;
    int last_block;   /* a dispatch takes blocks from here down, since later rows see more */
    int splits;       /* into which a query's cells are cut, unless they are too few */
    int stored_parts; /* room for each query's parts; with 1 there is no merge */
    float scale;      /* gives scores in powers of two */
};
