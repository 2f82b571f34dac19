#include "media/formats.h"
#include "media/orientation.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* A progressive file has about ten. Each costs a pass over the image, and can be written in a few bytes. */
enum { MOST_SCANS = 64 };

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    error *err;
    int orientation;   /* 0 until found */
    bool end_may_lack; /* the marker that ends the file */
} decoder;

static _Noreturn void on_error(j_common_ptr jpeg)
{
    decoder *d = jpeg->client_data;
    char text[JMSG_LENGTH_MAX];
    d->errors.format_message(jpeg, text);
    switch (d->errors.msg_code) {
    case JERR_OUT_OF_MEMORY:
        (void)FAIL_NO_MEMORY(d->err);
        break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
        error_set(d->err, HEARTH_UNSUPPORTED, "this kind of JPEG file is not supported: %s", text);
        break;
    case JERR_IMAGE_TOO_BIG:
        error_set(d->err, HEARTH_INVALID, "the image is too large: %s", text);
        break;
    default:
        error_set(d->err, HEARTH_INVALID, "the JPEG file is damaged: %s", text);
    }
    longjmp(d->escape, 1);
}

/* After a warning the library goes on and makes up pixels. Only those that lose none are let through: cameras write
 * all of these. */
static void on_message(j_common_ptr jpeg, int level)
{
    const decoder *d = jpeg->client_data;
    int code = d->errors.msg_code;
    bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL || code == JWRN_JFIF_MAJOR ||
                       code == JWRN_ADOBE_XFORM || (code == JWRN_JPEG_EOF && d->end_may_lack);
    if (level < 0 && !is_harmless)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    decoder *d = jpeg->client_data;
    if (d->jpeg.input_scan_number <= MOST_SCANS)
        return;
    error_set(d->err, HEARTH_UNSUPPORTED, "a JPEG file of more than %d scans is not supported", MOST_SCANS);
    longjmp(d->escape, 1);
}

/* The first APP1 segment with EXIF data counts. It is read in place: the source is all in memory. */
static boolean on_app1(j_decompress_ptr jpeg)
{
    decoder *d = jpeg->client_data;
    const uint8_t *segment = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer, length = left >= 2 ? (size_t)segment[0] << 8 | segment[1] : 0;
    if (length < 2 || length > left)
        ERREXIT(jpeg, JERR_BAD_LENGTH);
    if (!d->orientation && length >= 2 + sizeof "Exif" && memcmp(segment + 2, "Exif", sizeof "Exif") == 0)
        d->orientation = orientation_from_exif(segment + 2, length - 2);
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

/* Every writer follows Adobe in storing 255 for no ink. */
static void convert_inks(uint8_t *rgb, const uint8_t *cmyk, int width)
{
    for (int x = 0; x < width; x++, rgb += 3, cmyk += 4)
        for (int c = 0; c < 3; c++)
            rgb[c] = (uint8_t)((cmyk[c] * cmyk[3] + 127) / 255);
}

static bool read_pixels(decoder *d, image *out)
{
    j_decompress_ptr jpeg = &d->jpeg;
    if (!image_create(out, jpeg->image_width, jpeg->image_height, d->err))
        return false;
    bool has_inks = jpeg->num_components == 4;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    /* In one scan of Huffman codes, missing data has a warning of its own. */
    d->end_may_lack = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY inks = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    for (size_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = out->rgb + 3 * y * out->width;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(row, inks[0], out->width);
    }
    return true;
}

/* Apart from the caller, whose decoder the jump must leave as it is. */
static bool decode(decoder *d, image *out, const uint8_t *file, size_t length)
{
    if (setjmp(d->escape))
        return false;
    jpeg_create_decompress(&d->jpeg);
    d->jpeg.progress = &d->progress;
    jpeg_mem_src(&d->jpeg, file, (unsigned long)length);
    jpeg_set_marker_processor(&d->jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(&d->jpeg, TRUE);
    return read_pixels(d, out);
}

bool image_from_jpeg(image *out, int *orientation, const uint8_t *file, size_t length, error *err)
{
    decoder d = {.progress.progress_monitor = on_progress, .err = err};
    d.jpeg.client_data = &d;
    d.jpeg.err = jpeg_std_error(&d.errors);
    d.errors.error_exit = on_error;
    d.errors.emit_message = on_message;
    bool ok = decode(&d, out, file, length);
    *orientation = d.orientation ? d.orientation : ORIENTATION_UPRIGHT;
    jpeg_destroy_decompress(&d.jpeg);
    return ok;
}
