#version 450
// builds: plain subgroups
#include "attend.glsl"
