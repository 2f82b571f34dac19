#include "media/letterbox.h"

#include "base/common.h"
#include "media/resize.h"

#include <string.h>

/* The two pixels around the centre of a new one, along an axis. */
typedef struct neighbours {
    size_t first, second;
    float share; /* of the second */
} neighbours;

static neighbours find_neighbours(int index, int count, int old_count)
{
    float centre = MAX((float)old_count / (float)count * ((float)index + 0.5f) - 0.5f, 0);
    int first = MIN((int)centre, old_count - 1);
    return (neighbours){(size_t)first, (size_t)MIN(first + 1, old_count - 1), MIN(centre - (float)first, 1)};
}

static float along(const uint8_t *line, neighbours x)
{
    return (1 - x.share) * (float)line[3 * x.first] + x.share * (float)line[3 * x.second];
}

static void interpolate(const image *in, int width, int height, int side, float *rgb)
{
    size_t line_bytes = 3 * (size_t)in->width;
    for (int row = 0; row < height; row++) {
        neighbours y = find_neighbours(row, height, in->height);
        const uint8_t *upper = in->rgb + y.first * line_bytes, *lower = in->rgb + y.second * line_bytes;
        float *out = rgb + 3 * ((size_t)(row + (side - height) / 2) * (size_t)side + (size_t)(side - width) / 2);
        for (int column = 0; column < width; column++) {
            neighbours x = find_neighbours(column, width, in->width);
            for (int colour = 0; colour < 3; colour++)
                *out++ = (1 - y.share) * along(upper + colour, x) + y.share * along(lower + colour, x);
        }
    }
}

bool image_letterbox(const image *in, int side, bool antialias, float *rgb, error *err)
{
    double ratio = (double)MAX(in->width, in->height) / side;
    int width = MAX((int)(in->width / ratio), 1), height = MAX((int)(in->height / ratio), 1);
    image smooth = {0};
    if (antialias && (width != in->width || height != in->height) &&
        !image_resize(&smooth, in, &(resize_args){width, height, RESIZE_BILINEAR, RESIZE_AS_PILLOW}, err))
        return false;
    memset(rgb, 0, 3 * (size_t)side * (size_t)side * sizeof *rgb);
    interpolate(smooth.rgb ? &smooth : in, width, height, side, rgb); /* a copy, if the size is right already */
    image_free(&smooth);
    return true;
}
