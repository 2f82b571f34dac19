/* What all the shaders for EXL3 weights start with. quant/trellis.h has the format. */
#include "product.glsl"

#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"
#include "trellis_layout.glsl"

#include "trellis_rotation.glsl"
