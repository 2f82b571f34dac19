#include "media/image.h"

#include "base/common.h"
#include "media/formats.h"
#include "media/orientation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool image_create(image *out, int64_t width, int64_t height, error *err)
{
    *out = (image){0};
    if (width < 1 || height < 1)
        return FAIL(err, HEARTH_INVALID, "an image of %" PRId64 " x %" PRId64 " pixels is empty", width, height);
    if (width > IMAGE_LONGEST_SIDE || height > IMAGE_LONGEST_SIDE || width * height > IMAGE_MOST_PIXELS)
        return FAIL(err, HEARTH_INVALID,
                    "an image of %" PRId64 " x %" PRId64 " pixels is too large: the limit is %d megapixels, and %d "
                    "pixels a side",
                    width, height, IMAGE_MOST_PIXELS >> 20, IMAGE_LONGEST_SIDE);
    uint8_t *rgb = calloc((size_t)(width * height), 3);
    if (!rgb)
        return FAIL_NO_MEMORY(err);
    *out = (image){(int)width, (int)height, rgb};
    return true;
}

void image_free(image *picture)
{
    free(picture->rgb);
    *picture = (image){0};
}

static bool has_mark(const uint8_t *file, size_t length, size_t at, const char *mark)
{
    return length >= at + strlen(mark) && memcmp(file + at, mark, strlen(mark)) == 0;
}

static bool refuse_format(const uint8_t *file, size_t length, error *err)
{
    static const struct {
        size_t at;
        const char *mark, *name;
    } others[] = {
        {8, "WEBP", "WebP"},      {0, "GIF8", "GIF"},         {4, "ftypavi", "AVIF"}, {4, "ftyphei", "HEIC"},
        {4, "ftypmif1", "HEIC"},  {0, "BM", "BMP"},           {0, "II*", "TIFF"},     {0, "MM", "TIFF"},
        {0, "\xff\n", "JPEG XL"}, {4, "JXL ", "JPEG XL"},     {0, "%PDF", "PDF"},     {0, "<svg", "SVG"},
        {0, "<?xml", "SVG"},      {4, "jP  \r", "JPEG 2000"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (has_mark(file, length, others[i].at, others[i].mark))
            return FAIL(err, HEARTH_UNSUPPORTED, "%s images are not supported: use JPEG or PNG", others[i].name);
    return FAIL(err, HEARTH_INVALID, length ? "the image is neither a JPEG nor a PNG file" : "the image file is empty");
}

bool image_decode(image *out, const void *file, size_t length, error *err)
{
    *out = (image){0};
    int orientation = ORIENTATION_UPRIGHT;
    bool ok = has_mark(file, length, 0, "\xff\xd8\xff") ? image_from_jpeg(out, &orientation, file, length, err)
              : has_mark(file, length, 0, "\x89PNG")    ? image_from_png(out, &orientation, file, length, err)
                                                        : refuse_format(file, length, err);
    if (ok && orientation_undo(out, orientation, err))
        return true;
    image_free(out);
    return false;
}
