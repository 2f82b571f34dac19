/* Fitting a camera's view into a square, as robot policies are trained to see it. */
#pragma once

#include "media/image.h"

/* Scales `in` bilinearly until its longer side is `side`, and centres it on black. Writes side * side RGB pixels, from
 * 0 to 255. With `antialias` that is Pillow's resizing; without, PyTorch's plain interpolation of floats. */
bool image_letterbox(const image *in, int side, bool antialias, float *rgb, error *err);
