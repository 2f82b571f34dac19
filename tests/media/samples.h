/* Small image files, as the libraries write them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SAMPLE_WIDTH = 20, SAMPLE_HEIGHT = 12 };

typedef struct sample {
    uint8_t data[2048];
    size_t length;
    int width; /* when upright */
} sample;

sample sample_jpeg(bool is_progressive); /* it lies on its side */
sample sample_png(void);
