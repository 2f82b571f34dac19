#version 450
// builds: plain dot subgroups+half+matrix
#include "tiles.glsl"
