#version 450
// builds: plain subgroups+half+matrix
#define MIXED_FORMS
#include "tiles.glsl"
