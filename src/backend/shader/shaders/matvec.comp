#version 450
// builds: plain dot
#include "dense_dots.glsl"
