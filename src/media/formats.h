/* The decoders behind image_decode. Each gives the pixels as stored, and the EXIF orientation. On failure the caller
 * frees `out`. */
#pragma once

#include "media/image.h"

bool image_from_jpeg(image *out, int *orientation, const uint8_t *file, size_t length, error *err);
bool image_from_png(image *out, int *orientation, const uint8_t *file, size_t length, error *err);
