/* SigLIP, the image encoder of Gemma 3 and of pi0.5, under the names of an mmproj file.
 *
 * An image is one span on a sequence of its own, whose rows see to its end. A row's token is the number of its patch,
 * counted along each line of the image in turn. */
#pragma once

#include "model/loader.h"

typedef struct siglip {
    int heads;
    float epsilon;
    bool makes_halves;   /* float matrices become F16 as they load */
    bool has_wide_cache; /* F32, not F16 */

    /* Read from the tensors' shapes. */
    int layers, width;
    int patch, side; /* pixels along a patch, and patches along the image */
    int input_width;
} siglip;

/* Adds an input and the steps, and gives each patch after the last norm. `l` has had loader_begin_plain. */
value siglip_build(loader *l, siglip *tower);

/* Makes the input's side * side rows from a square of side * patch pixels, each three values from 0 to 255. */
void siglip_patches(const siglip *tower, const float *rgb, float *rows);
