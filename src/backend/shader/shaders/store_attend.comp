#version 450
// builds: plain subgroups
/* Both at once, where each row is a span and each workgroup has one query. All that need the row's cell store it. */
#define STORES_CELLS
#include "attend.glsl"
