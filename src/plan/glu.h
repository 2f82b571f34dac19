/* How a gate and an up value make one. Apart from step.h, so that GPU kernels can include it. */
#pragma once

typedef enum glu {
    GLU_NONE,
    GLU_SILU,    /* gate * sigmoid(gate) * up */
    GLU_GELU,    /* gelu(gate) * up, in the tanh form */
    GLU_CLAMPED, /* g * sigmoid(1.702 g) * (clamp(up, -7, 7) + 1), where g = min(gate, 7) */
    GLU_CAPPED,  /* g * sigmoid(g) * clamp(up, -10, 10), where g = min(gate, 10) */
} glu;
