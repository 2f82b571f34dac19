/* What the shaders of project, route and experts share with the host. C and GLSL. */
#include "fours.h"

/* Specialization constants. A form is a matrix's type, plus 256 times the bytes of a line. */
#define CONSTANT_FORMS 0 /* four, one for each part */
#define CONSTANT_INPUTS 4
#define CONSTANT_OPTIONS 5
#define CONSTANT_LINES 6 /* that one thread multiplies at once */
#define CONSTANT_ROWS 7  /* of a workgroup */
#define CONSTANT_LANES 8 /* threads that share a line */
#define CONSTANT_USED 9  /* experts for each row; 0 for a dense product */
#define CONSTANT_EXPERTS 10
#define CONSTANT_GROUPS 11
#define CONSTANT_GROUPS_USED 12
#define CONSTANT_WINDOW 13 /* the chunks of a row that shared memory holds */
#define CONSTANT_BANKS 14  /* that the teams of one workgroup may differ in */
#define CONSTANT_RUN 15    /* neighbouring chunks that a thread takes at once: 1 or 2 */

/* choose.comp has these instead. */
#define CONSTANT_ROOT_SOFTPLUS 13
#define CONSTANT_BY_TOKEN 14

/* Tiles have these instead. */
#define CONSTANT_MATRIX 13 /* three: m, n and k */

/* Bits of CONSTANT_OPTIONS. */
#define WITH_PAIRS 1   /* parts 0 and 1 are the gate and the up matrix of a GLU, and have one form */
#define WITH_INT8 2    /* quantized weights meet inputs of 8 bits */
#define WITH_STAGING 4 /* a workgroup makes the pieces of its input itself */
#define WITH_NORM 8
#define WITH_GAIN 16
#define WITH_ODD_OFFSET 32 /* the input is not aligned to four floats */
#define WITH_NIBBLE_TABLES 64
#define WITH_PAIR_INPUTS 128 /* the input has a row for each choice of an expert */
#define WITH_CHOOSING 256    /* SLOT_ROUTES has logits; a product writes their routes after its outputs */
#define WITH_SIGMOID 512
#define WITH_RENORMALIZING 1024
#define WITH_CHOICE_BIAS 2048
#define WITH_EXPERT_SCALE 4096
#define WITH_TILES 8192            /* inputs are prepared for tiles */
#define WITH_SPLITS 16384          /* workgroups share out the inputs, and leave their sums to join_splits.comp */
#define WITH_FLOATS 32768          /* some part meets inputs that are floats */
#define WITH_EARLY_FETCH (1 << 30) /* a turn's weights are on their way during the turn before */

/* What becomes of a sum. CONSTANT_OPTIONS has these from bit TERMS_AT on, above one for each part's bias. */
#define TERMS_AT 16
#define TERM_SCALES 16 /* two bits: a factor for each matrix of part 0, and of part 1 */
#define TERM_UP 64
#define TERM_ADD 128
#define TERM_SHARED 256
#define TERM_SHARED_GATE 512
#define TERM_SOFT_CAP 1024
#define TERM_GLU 2048 /* times its kind */

/* Only a mix has a shared expert, so dense products have this instead. */
#define TERM_REST 256 /* a group has more columns than its matrix has inputs */

/* Slots with one number are never needed together. */
#define SLOT_INPUT 0
#define SLOT_BATCH_ROWS 0
#define SLOT_GAIN 1
#define SLOT_SHARED 1
#define SLOT_PREPARED 2
#define SLOT_CODEBOOKS 3
#define SLOT_OUT 4
#define SLOT_ADD 5
#define SLOT_TABLE 6
#define SLOT_BY_TOKEN 6
#define SLOT_BIASES 7 /* four */
#define SLOT_SHARED_GATE 8
#define SLOT_SCALES 9 /* two */
#define SLOT_CHOICE_BIAS 9
#define SLOT_EXPERT_SCALE 10
#define SLOT_UP 11
#define SLOT_ROUTES 11

/* A prepared row is planes of 16 bytes for each piece, and then 16 bytes that start with the norm's factor. */
#define PLANE_CODES 0
#define PLANE_SCALES 1 /* two floats for each piece of codes, its scale and its sum; then the sum of each of floats */
#define PLANE_FLOATS 2 /* four */
#define PLANE_COUNT 6

#define PRODUCT_THREADS 256

struct product_args {
    FOUR_INTS(lines); /* of each part */
    FOUR_INTS(columns);
    FOUR_FLOATS(factors);
    int gate_at, up_at; /* the bytes of an expert before parts 0 and 1. A dense part p is all of bank p */

    int rows, in_offset, in_pitch;
    float epsilon;
    int groups, group_inputs, group_outputs; /* the columns from one group to the next */

    int tiles; /* across, with splits */
    float scale, soft_cap;
    int out_pitch, add_offset, add_pitch;
    int side_offset, side_pitch; /* of SLOT_UP or SLOT_ROUTES */
    int first, count;            /* blocks of sorted choices; or the chunks of a split, and the splits */
};

/* A mix has no groups or parts, and keeps these in their place. */
#define SHARED_PITCH columns[1]
#define SHARED_GATE_OFFSET columns[2]
#define SHARED_GATE_PITCH columns[3]
