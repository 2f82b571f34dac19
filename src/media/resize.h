/* Resizing, with the arithmetic of the libraries that models were trained through. */
#pragma once

#include "media/image.h"

typedef enum resize_filter { RESIZE_BILINEAR, RESIZE_BICUBIC } resize_filter;

/* Both smooth what they shrink, and work on bytes; their weights are rounded differently. */
typedef enum resize_library {
    RESIZE_AS_TORCHVISION, /* with antialias, on the CPU: the default of transformers' image processors */
    RESIZE_AS_PILLOW,
} resize_library;

typedef struct resize_args {
    int width, height;
    resize_filter filter;
    resize_library library;
} resize_args;

/* Makes a new image, with the same bytes as that library gives. */
bool image_resize(image *out, const image *in, const resize_args *args, error *err);
