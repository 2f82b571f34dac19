#version 450
// builds: plain subgroups+half+matrix
#define LISTS_CELLS
#include "attend_matrix.glsl"
