#include "media/formats.h"
#include "media/orientation.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

typedef struct decoder {
    png_structp png;
    png_infop info;
    const uint8_t *next;
    size_t left;
    error *err;
    bool lacks_memory;
} decoder;

static png_voidp allocate(png_structp png, png_alloc_size_t size)
{
    decoder *d = png_get_mem_ptr(png);
    void *block = malloc(size);
    d->lacks_memory |= !block;
    return block;
}

static void release(png_structp png, png_voidp block)
{
    (void)png;
    free(block);
}

static void on_error(png_structp png, png_const_charp text)
{
    const decoder *d = png_get_error_ptr(png);
    if (d->lacks_memory)
        (void)FAIL_NO_MEMORY(d->err);
    else
        error_set(d->err, HEARTH_INVALID, "the PNG file is damaged: %s", text);
    png_longjmp(png, 1);
}

/* No warning of libpng's means that pixels are lost. */
static void on_warning(png_structp png, png_const_charp text)
{
    (void)png;
    (void)text;
}

static void on_read(png_structp png, png_bytep to, size_t length)
{
    decoder *d = png_get_io_ptr(png);
    if (length > d->left)
        png_error(png, "it ends too early");
    memcpy(to, d->next, length);
    d->next += length;
    d->left -= length;
}

/* The chunk may come before or after the pixels. A chunk is a length, a name, the data and a checksum. */
static int find_orientation(const uint8_t *file, size_t length)
{
    for (size_t at = 8; at + 12 <= length;) {
        size_t size = png_get_uint_32(file + at);
        if (size > length - at - 12)
            break;
        if (memcmp(file + at + 4, "eXIf", 4) == 0)
            return orientation_from_exif(file + at + 8, size);
        at += 12 + size;
    }
    return ORIENTATION_UPRIGHT;
}

/* Packs RGBA into RGB in place. Dropping alpha would turn dark text on a clear ground into a black image. */
static void lay_on_white(uint8_t *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int alpha = pixels[4 * i + 3];
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

static bool read_pixels(const decoder *d, image *out)
{
    if (!image_create(out, png_get_image_width(d->png, d->info), png_get_image_height(d->png, d->info), d->err))
        return false;
    png_set_expand(d->png);
    png_set_strip_16(d->png);
    png_set_gray_to_rgb(d->png);
    int passes = png_set_interlace_handling(d->png);
    png_read_update_info(d->png, d->info);

    size_t channels = png_get_channels(d->png, d->info), count = (size_t)out->width * out->height;
    uint8_t *pixels = realloc(out->rgb, count * channels);
    if (!pixels)
        return FAIL_NO_MEMORY(d->err);
    out->rgb = pixels;
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)out->height; y++)
            png_read_row(d->png, pixels + y * out->width * channels, NULL);
    if (channels == 4)
        lay_on_white(pixels, count);
    return true;
}

/* Apart from the caller, whose decoder the jump must leave as it is. */
static bool decode(decoder *d, image *out)
{
    if (setjmp(png_jmpbuf(d->png)))
        return false;
    png_set_read_fn(d->png, d, on_read);
    png_set_user_limits(d->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         /* image_create has the limits */
    png_set_keep_unknown_chunks(d->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* inflates no text and no profile */
    png_read_info(d->png, d->info);
    return read_pixels(d, out);
}

bool image_from_png(image *out, int *orientation, const uint8_t *file, size_t length, error *err)
{
    decoder d = {.next = file, .left = length, .err = err};
    d.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &d, on_error, on_warning, &d, allocate, release);
    d.info = png_create_info_struct(d.png);
    bool ok = d.info ? decode(&d, out) : FAIL_NO_MEMORY(err);
    png_destroy_read_struct(&d.png, &d.info, NULL);
    *orientation = find_orientation(file, length);
    return ok;
}
