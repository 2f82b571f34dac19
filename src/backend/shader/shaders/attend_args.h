/* The arguments of the shaders that attention.c dispatches. C and GLSL. */

#define LEAST_TILES 2 /* in a split: a merge takes about as long as a tile */
#define LINE_LANES 64 /* threads that norm and turn one head */

/* Bits of attend_args.options. */
#define WITH_GAINS 1 /* three: of q, k and v */
#define WITH_ADJACENT_PAIRS 8
#define WITH_SINKS 16
#define WITH_GATES 32

/* Constants of attention over listed cells. Its `table_length` is that of a row's list. */
#define CONSTANT_CELL_BANKS 10
#define CONSTANT_SUMMARY_TYPE 11
#define CONSTANT_SUMMARY_CELLS 12
#define CONSTANT_SUMMARY_BANK 13

#define CONSTANT_AXES 5   /* of the store */
#define CONSTANT_AHEAD 14 /* of attention */

/* Slots with one number are never needed together. */
#define SLOT_ROWS 0
#define SLOT_PAGES 1
#define SLOT_Q 2
#define SLOT_K 3
#define SLOT_SPANS 3
#define SLOT_V 4
#define SLOT_QUERIES 4
#define SLOT_Q_GAIN 5
#define SLOT_K_GAIN 6
#define SLOT_V_GAIN 7
#define SLOT_FREQUENCIES 8
#define SLOT_SINKS 9
#define SLOT_AXES 9
#define SLOT_RESULT 10 /* of the store: the queries */
#define SLOT_PARTS 11

/* Of q, k or v. A width of 0 is no norm. */
struct head_args {
    int offset, pitch, norm_width;
    float epsilon;
};

#ifndef VULKAN
typedef struct head_args head_args;
#endif

struct attend_args {
    head_args q, k, v;
    int heads, cache_heads, sharing, window, options;

    /* Sizes count 16 bytes, and a run is one head's cells in a page. */
    int table_length, pages_per_bank, page_size, key_run, value_run;

    int rope_pairs, rope_offset;
    float rope_magnitude;

    int out_offset, out_pitch, span_count;
    int last_block;   /* a dispatch takes blocks from here down, since later rows see more */
    int splits;       /* into which a query's cells are cut, unless they are too few */
    int stored_parts; /* room for each query's parts; with 1 there is no merge */
    float scale;      /* gives scores in powers of two */
};
