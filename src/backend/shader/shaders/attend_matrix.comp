#version 450
// builds: plain subgroups+half+matrix
#include "attend_matrix.glsl"
