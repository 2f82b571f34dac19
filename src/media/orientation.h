/* A camera stores pixels as its sensor lay, and notes how that was in an EXIF tag with a value from 1 to 8. */
#pragma once

#include "media/image.h"

enum { ORIENTATION_UPRIGHT = 1 };

/* Upright if the tag is missing or the data makes no sense, as in any viewer. */
int orientation_from_exif(const uint8_t *exif, size_t length);

/* Turns and mirrors the image until it is upright. */
bool orientation_undo(image *picture, int orientation, error *err);
