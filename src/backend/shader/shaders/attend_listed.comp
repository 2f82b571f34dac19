#version 450
// builds: plain subgroups
#define LISTS_CELLS
#include "attend.glsl"
