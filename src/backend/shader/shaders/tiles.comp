#version 450
// builds: plain subgroups+half+matrix
#include "tiles.glsl"
