/* Every cut and many changes of small files. The libraries fail by a long jump, which must lose no memory. */
#include "base/common.h"
#include "media/image.h"
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>
#include <png.h>

enum { WIDTH = 20, HEIGHT = 12, MOST_BYTES = 2048 };

typedef struct sample {
    uint8_t data[MOST_BYTES];
    size_t length;
    int width; /* when upright */
} sample;

static uint8_t pixels[HEIGHT][3 * WIDTH];

static sample make_jpeg(bool is_progressive)
{
    static const uint8_t sideways[] = "Exif\0\0II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0\0";
    sample s = {.width = HEIGHT};
    uint8_t *data = s.data;
    unsigned long length = sizeof s.data;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &length);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    if (is_progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, sideways, sizeof sideways);
    for (int y = 0; y < HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels[y]}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    assert_ptr_equal(data, s.data);
    s.length = length;
    return s;
}

static sample make_png(void)
{
    sample s = {.length = sizeof s.data, .width = WIDTH};
    png_image png = {.version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_RGB};
    assert_true(png_image_write_to_memory(&png, s.data, &s.length, 0, pixels, 0, NULL));
    return s;
}

/* From a block of just that size, for the sanitizer. */
static image decode(const uint8_t *data, size_t length)
{
    uint8_t *copy = malloc(length);
    assert_non_null(copy);
    image picture;
    error err = {0};
    bool ok = image_decode(&picture, memcpy(copy, data, length), length, &err);
    free(copy);
    assert_int_equal(ok, picture.rgb != NULL);
    assert_int_equal(!ok, err.status == HEARTH_INVALID || err.status == HEARTH_UNSUPPORTED);
    return picture;
}

static void test_damaged_files(void **state)
{
    (void)state;
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < 3 * WIDTH; x++)
            pixels[y][x] = (uint8_t)(x * y + 80 * (x % 3));
    sample samples[] = {make_jpeg(false), make_jpeg(true), make_png()};
    for (sample *s = samples; s < samples + COUNT_OF(samples); s++) {
        image whole = decode(s->data, s->length);
        assert_int_equal(whole.width, s->width);
        for (size_t at = 1; at < s->length; at++) {
            image cut = decode(s->data, at);
            if (cut.rgb)
                assert_memory_equal(cut.rgb, whole.rgb, sizeof pixels);
            image_free(&cut);
            for (int bits = 1; bits < 256; bits = 8 * bits + 7) {
                s->data[at] ^= bits;
                image changed = decode(s->data, s->length);
                image_free(&changed);
                s->data[at] ^= bits;
            }
        }
        image_free(&whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_damaged_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
