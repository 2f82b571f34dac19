#include "media/samples.h"

#include "support/unit.h"

#include <stdio.h>

#include <jpeglib.h>
#include <png.h>

static uint8_t pixels[SAMPLE_HEIGHT][3 * SAMPLE_WIDTH];

static void paint(void)
{
    for (int y = 0; y < SAMPLE_HEIGHT; y++)
        for (int x = 0; x < 3 * SAMPLE_WIDTH; x++)
            pixels[y][x] = (uint8_t)(x * y + 80 * (x % 3));
}

sample sample_jpeg(bool is_progressive)
{
    static const uint8_t sideways[] = "Exif\0\0II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0\0";
    paint();
    sample s = {.width = SAMPLE_HEIGHT};
    uint8_t *data = s.data;
    unsigned long length = sizeof s.data;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &length);
    jpeg.image_width = SAMPLE_WIDTH;
    jpeg.image_height = SAMPLE_HEIGHT;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    if (is_progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, sideways, sizeof sideways);
    for (int y = 0; y < SAMPLE_HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels[y]}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    assert_ptr_equal(data, s.data);
    s.length = length;
    return s;
}

sample sample_png(void)
{
    paint();
    sample s = {.length = sizeof s.data, .width = SAMPLE_WIDTH};
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = SAMPLE_WIDTH, .height = SAMPLE_HEIGHT, .format = PNG_FORMAT_RGB};
    assert_true(png_image_write_to_memory(&png, s.data, &s.length, 0, pixels, 0, NULL));
    return s;
}
