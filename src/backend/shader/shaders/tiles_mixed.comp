#version 450
// builds: plain dot subgroups+half+matrix
#define MIXED_FORMS
#include "tiles.glsl"
