/* The arguments of the shaders that recurrent.c dispatches. C and GLSL. */

#define CONV_ROWS 8     /* that a workgroup of short_conv takes */
#define DELTA_SLICE 32  /* values of a head that share a record of the log */
#define DELTA_LANES 32  /* threads that share a row of a head, outside the recurrence */
#define DELTA_FACTORS 8 /* floats for each row of a head */

/* The duties of dispatch_with_ring. */
#define READS_RING 1
#define FILLS_RING 2

struct conv_args {
    int in_offset, in_pitch, out_offset, out_pitch;
    int channels, ring_size; /* the second in floats, for a sequence */
};

struct join_args {
    int in_offset, in_pitch, state_offset, state_pitch, out_offset, out_pitch;
    int width, ring_size, span_count, has_state;
    int gains; /* a bit for each norm that has one */
    float epsilon, first_epsilon, second_epsilon;
};

struct delta_args {
    int in_offset, in_pitch, out_offset, out_pitch;
    int channels, ring_size;
    int gate_offset, gate_pitch, alpha_offset, alpha_pitch, beta_offset, beta_pitch;
    int heads, key_heads, rows, has_bias, has_gain;
    int states_per_bank, state_size; /* of sequences; the second in floats, with the log */
    int prepared_pitch;
    float epsilon, decay_floor;
};
