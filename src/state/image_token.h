/* The tokens that stand for an image. Each is negative and holds 29 bits of the image's hash, so the prefix tree tells
 * images apart as it does texts. Two more bits say where it lies, so positions follow from the tokens alone.
 * Saved conversations hold them, so their form never changes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A grid starts at the position that text would have, and the text goes on after the longer of its two sides. */
typedef enum image_place {
    PLACE_AS_TEXT, /* it takes the next position */
    PLACE_STARTS_GRID,
    PLACE_STARTS_LINE,
    PLACE_IN_LINE,
} image_place;

enum { IMAGE_HASH_BITS = 29 };

static inline int32_t image_token(image_place place, uint64_t hash)
{
    return INT32_MIN + (int32_t)((uint32_t)place << IMAGE_HASH_BITS | (uint32_t)(hash >> (64 - IMAGE_HASH_BITS)));
}

static inline bool is_image_token(int32_t token)
{
    return token < 0;
}

static inline image_place image_token_place(int32_t token)
{
    return is_image_token(token) ? (image_place)((uint32_t)token >> IMAGE_HASH_BITS & 3) : PLACE_AS_TEXT;
}
