/* The arguments of the shaders that steps.c and backend.c dispatch. C and GLSL. */

struct copy_args {
    int width, from_offset, from_pitch, to_pitch;
};

struct add_args {
    int width, pitch;
    float scale;
};

struct combine_args {
    int a_offset, a_pitch, b_offset, b_pitch, out_pitch, width;
    int piece;        /* the columns of one workgroup */
    int a_run, b_run; /* the columns that a norm spans */
    float a_epsilon, b_epsilon, scale;
};

struct adjust_args {
    int in_offset, in_pitch, add_offset, add_pitch, out_pitch, width;
    int piece; /* the columns of one workgroup: all, with a norm */
    float epsilon, least, most;
};

struct pool_args {
    int width, from_offset, from_pitch, to_pitch, count;
};

struct pick_args {
    int pitch, width;
    int part; /* the columns of one workgroup */
    int count;
};

struct sweep_args {
    int group_loads;
};
