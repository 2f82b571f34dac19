/* The arguments, constants and slots that all the product shaders have. */
#ifdef CHOOSES_EXPERTS
#define ONLY_FLOAT_TEAMS
#else
#define WITHOUT_TEAMS
#endif
#include "common.glsl"
#include "product_args.h"

ARGS(product_args);
CONSTANT(0, FORM_0);
CONSTANT(1, FORM_1);
CONSTANT(2, FORM_2);
CONSTANT(3, FORM_3);
CONSTANT(CONSTANT_INPUTS, INPUTS);
CONSTANT(CONSTANT_OPTIONS, OPTIONS);
CONSTANT(CONSTANT_ROWS, ROWS);
CONSTANT(CONSTANT_USED, USED);
CONSTANT(CONSTANT_EXPERTS, EXPERTS);

#define WITH(option) ((OPTIONS & WITH_##option) != 0)
#define HAS_TERM(term) ((OPTIONS >> TERMS_AT & (term)) != 0)

const int GLU = (OPTIONS >> TERMS_AT) / TERM_GLU & 7;
const int PIECES = INPUTS / 16, CHUNKS = INPUTS / 32;
const int CHOICES = USED > 0 ? USED : 1;

WRITES(SLOT_OUT, float, outputs);
READS(SLOT_ADD, float, residual);
READS(SLOT_ROUTES, float, routes);

/* What every chain of fma starts from. `precise` does not reach fma, and where a compiler sees that one adds zero it
 * regroups the next, in some pipelines and not in others. */
#define ZERO_BITS uint(args.rows >> 31)
#define ZERO uintBitsToFloat(ZERO_BITS)

/* A loop that stays one: NVIDIA's compiler ignores the hint wherever it can work out the count. */
#define LOOP(i, count, step)                                                                                           \
    [[dont_unroll]] for (uint i = 0; i < (count); i += (count) > (step) ? (step) + ZERO_BITS : (step))

uint type_of(int form)
{
    return form & 255;
}

uint line_bytes_of(int form)
{
    return form >> 8;
}
