#version 450
// builds: plain dot
#define MIXED_FORMS
#include "dense_dots.glsl"
