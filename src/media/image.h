/* Images in memory, and the files that they come from. Any thread may call anything here. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* "64 megapixels" has to admit the cameras that are sold as such, which have a little over 64 million. */
enum { IMAGE_MOST_PIXELS = 64 << 20, IMAGE_LONGEST_SIDE = 65500 };

typedef struct image {
    int width, height;
    uint8_t *rgb; /* rows from the top, three bytes a pixel, no padding */
} image;

/* Allocates a black image. Fails if it is empty or past the limits. */
bool image_create(image *out, int64_t width, int64_t height, error *err);

/* Leaves it zeroed, and accepts one that is. */
void image_free(image *picture);

/* Reads a JPEG or PNG file as a viewer shows it: upright by its EXIF data, and on white where it is transparent.
 * Colour profiles are not applied. Another format is HEARTH_UNSUPPORTED; a damaged or huge file is HEARTH_INVALID. */
bool image_decode(image *out, const void *file, size_t length, error *err);
