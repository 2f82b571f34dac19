/* Along the rows, then along the columns, with bytes in between. Weights are in fixed point. */
#include "media/resize.h"

#include "base/common.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FRACTION_BITS = 22 }; /* 32, less a byte, a sign and the overshoot of a cubic */

/* The input pixels that make one output pixel. */
typedef struct window {
    int first, count;
} window;

/* How one axis is resized. */
typedef struct kernel {
    window *windows;
    int32_t *weights; /* `taps` for each window */
    int taps, fraction_bits;
} kernel;

static double filter_at(resize_filter filter, double x)
{
    const double a = -0.5;
    x = fabs(x);
    if (filter == RESIZE_BILINEAR)
        return x < 1 ? 1 - x : 0;
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* Pillow always keeps 22 bits. Torchvision keeps as many as leave the largest weight within 16. */
static void round_weights(kernel *k, const double *exact, size_t count, resize_library library)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, exact[i]);
    k->fraction_bits = MOST_FRACTION_BITS;
    while (library == RESIZE_AS_TORCHVISION && round(ldexp(largest, k->fraction_bits)) > INT16_MAX)
        k->fraction_bits--;
    for (size_t i = 0; i < count; i++)
        k->weights[i] = (int32_t)round(ldexp(exact[i], k->fraction_bits));
}

static void kernel_free(kernel *k)
{
    free(k->windows);
    free(k->weights);
}

/* The caller frees the kernel, also after a failure. */
static bool kernel_make(kernel *k, int from, int to, const resize_args *args, error *err)
{
    double scale = (double)from / to, stretch = fmax(scale, 1), shrink = 1 / stretch;
    double reach = (args->filter == RESIZE_BICUBIC ? 2 : 1) * stretch;
    k->taps = 2 * (int)ceil(reach) + 1;
    size_t count = (size_t)to * k->taps;
    k->windows = calloc(to, sizeof *k->windows);
    k->weights = calloc(count, sizeof *k->weights);
    double *exact = k->windows && k->weights ? calloc(count, sizeof *exact) : NULL;
    if (!exact)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < to; i++) {
        double centre = (i + 0.5) * scale, sum = 0, *weights = exact + (size_t)i * k->taps;
        int first = MAX((int)(centre - reach + 0.5), 0), end = MIN((int)(centre + reach + 0.5), from);
        k->windows[i] = (window){first, end - first};
        for (int j = first; j < end; j++)
            sum += weights[j - first] = filter_at(args->filter, (j - centre + 0.5) * shrink);
        for (int j = first; j < end; j++)
            weights[j - first] /= sum;
    }
    round_weights(k, exact, count, args->library);
    free(exact);
    return true;
}

static uint8_t to_byte(int32_t sum, int fraction_bits)
{
    int32_t rounded = MAX(sum + (1 << fraction_bits >> 1), 0) >> fraction_bits;
    return (uint8_t)MIN(rounded, 255);
}

static void resize_row(uint8_t *to, const uint8_t *from, int width, const kernel *k)
{
    for (size_t x = 0; x < (size_t)width; x++) {
        const int32_t *weights = k->weights + x * k->taps;
        const uint8_t *pixel = from + 3 * (size_t)k->windows[x].first;
        int32_t red = 0, green = 0, blue = 0;
        for (int j = 0; j < k->windows[x].count; j++, pixel += 3) {
            red += weights[j] * pixel[0];
            green += weights[j] * pixel[1];
            blue += weights[j] * pixel[2];
        }
        to[3 * x] = to_byte(red, k->fraction_bits);
        to[3 * x + 1] = to_byte(green, k->fraction_bits);
        to[3 * x + 2] = to_byte(blue, k->fraction_bits);
    }
}

/* Each input row is resized when it is first needed, into a ring of `down->taps` rows. */
static bool resize_rows(const image *out, const image *in, const kernel *across, const kernel *down, error *err)
{
    size_t row_bytes = 3 * (size_t)out->width;
    int32_t *sums = malloc(row_bytes * (sizeof *sums + down->taps));
    if (!sums)
        return FAIL_NO_MEMORY(err);
    uint8_t *ring = (uint8_t *)(sums + row_bytes);
    for (int y = 0, ready = 0; y < out->height; y++) {
        window rows = down->windows[y];
        memset(sums, 0, row_bytes * sizeof *sums);
        for (int j = rows.first; j < rows.first + rows.count; j++) {
            uint8_t *row = ring + j % down->taps * row_bytes;
            if (j >= ready) {
                resize_row(row, in->rgb + 3 * (size_t)j * in->width, out->width, across);
                ready = j + 1;
            }
            int32_t weight = down->weights[(size_t)y * down->taps + j - rows.first];
            for (size_t i = 0; i < row_bytes; i++)
                sums[i] += weight * row[i];
        }
        for (size_t i = 0; i < row_bytes; i++)
            out->rgb[y * row_bytes + i] = to_byte(sums[i], down->fraction_bits);
    }
    free(sums);
    return true;
}

bool image_resize(image *out, const image *in, const resize_args *args, error *err)
{
    if (!image_create(out, args->width, args->height, err))
        return false;
    if (in->width == out->width && in->height == out->height) {
        memcpy(out->rgb, in->rgb, 3 * (size_t)in->width * in->height);
        return true;
    }
    kernel across = {0}, down = {0};
    bool ok = kernel_make(&across, in->width, out->width, args, err) &&
              kernel_make(&down, in->height, out->height, args, err) && resize_rows(out, in, &across, &down, err);
    kernel_free(&across);
    kernel_free(&down);
    if (!ok)
        image_free(out);
    return ok;
}
