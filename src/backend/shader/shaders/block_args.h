/* The arguments of the shaders that blocks.c and sparse.c dispatch. C and GLSL. */

#define RATED_CELLS 2 /* of a thread */
#define KEEP_EACH 16  /* ratings of a thread */

/* Bits of compress_args.options, beside WITH_ADJACENT_PAIRS. */
#define WITH_IN_GAIN 1
#define WITH_IN_BIAS 2
#define WITH_GATE_BIAS 4
#define WITH_POOL_GAIN 16

/* A page's size counts 16 bytes. */
struct page_args {
    int table_length, pages_per_bank, page_size, stride;
};

#ifndef VULKAN
typedef struct page_args page_args;
#endif

struct compress_args {
    page_args blocks;
    int in_offset, in_pitch, gate_offset, gate_pitch;
    int ring_size, span_count, duties, options;
    float in_epsilon, epsilon;
    int rope_pairs, rope_offset;
    float rope_magnitude;
};

struct rate_args {
    page_args blocks;
    int first_row, heads, count;
    int has_shares, shares_offset, shares_pitch;
    int pitch; /* of the ratings */
};

struct keep_args {
    int first_row, stride, count;
    int part; /* the candidates of a workgroup: at least twice `count` */
    int round, is_last;
    int in_pitch, out_pitch;
};

struct list_args {
    page_args own, summary; /* the stride of the first is that of its chosen blocks, if any; no summary has none */
    int window, chosen_offset, chosen_pitch, chosen_count;
    int pitch;
};

struct turn_args {
    int pitch, heads, head_size;
    int rope_pairs, rope_offset, adjacent;
};
