#version 450
// builds: plain dot subgroups+half+matrix subgroups+dot+half+matrix
#define TRELLIS
#include "tiles.glsl"
