#include "media/orientation.h"

#include "base/common.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x112, TYPE_LONG = 4, ENTRY_BYTES = 12 };

/* A number in a TIFF structure, in the byte order that it starts with. Zero past the end. */
static uint32_t number_at(const uint8_t *tiff, size_t length, uint64_t at, int size)
{
    uint32_t number = 0;
    for (int i = 0; i < size && at + size <= length; i++)
        number = number << 8 | tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)];
    return number;
}

int orientation_from_exif(const uint8_t *exif, size_t length)
{
    static const char label[6] = "Exif"; /* a JPEG file has it, and some writers copy it into a PNG file */
    if (length >= sizeof label && memcmp(exif, label, sizeof label) == 0) {
        exif += sizeof label;
        length -= sizeof label;
    }
    if (number_at(exif, length, 2, 2) != 42)
        return ORIENTATION_UPRIGHT;
    uint64_t directory = number_at(exif, length, 4, 4), entry = directory + 2;
    for (uint32_t left = number_at(exif, length, directory, 2); left > 0; left--, entry += ENTRY_BYTES) {
        if (number_at(exif, length, entry, 2) != ORIENTATION_TAG)
            continue;
        uint32_t value = number_at(exif, length, entry + 8, number_at(exif, length, entry + 2, 2) == TYPE_LONG ? 4 : 2);
        return value >= 1 && value <= 8 ? (int)value : ORIENTATION_UPRIGHT;
    }
    return ORIENTATION_UPRIGHT;
}

bool orientation_undo(image *picture, int orientation, error *err)
{
    if (orientation == ORIENTATION_UPRIGHT)
        return true;
    int width = picture->width, height = picture->height;
    bool is_sideways = orientation >= 5;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    image upright;
    if (!image_create(&upright, is_sideways ? height : width, is_sideways ? width : height, err))
        return false;

    enum { STRIP = 64 }; /* columns at a time, so that the rows that they become stay in the cache */
    for (int left = 0; left < width; left += STRIP)
        for (int y = 0; y < height; y++)
            for (int x = left; x < MIN(left + STRIP, width); x++) {
                size_t across = from_right ? width - 1 - x : x, down = from_bottom ? height - 1 - y : y;
                size_t to = is_sideways ? across * height + down : down * width + across;
                memcpy(upright.rgb + 3 * to, picture->rgb + 3 * ((size_t)y * width + x), 3);
            }
    image_free(picture);
    *picture = upright;
    return true;
}
