/* read_image FILE [WIDTH HEIGHT bilinear|bicubic torchvision|pillow] writes the image, resized if asked, as a PPM. */
#include "base/file.h"
#include "media/resize.h"

#include <stdlib.h>
#include <string.h>

int main(int count, char **words)
{
    if (count != 2 && count != 6)
        return 2;
    error err;
    bytes file = {0};
    image read = {0}, resized = {0};
    bool ok = file_read(words[1], 1 << 30, &file, &err) && image_decode(&read, file.data, file.length, &err);
    if (ok && count == 6) {
        resize_args args = {(int)strtol(words[2], NULL, 10), (int)strtol(words[3], NULL, 10),
                            strcmp(words[4], "bicubic") == 0 ? RESIZE_BICUBIC : RESIZE_BILINEAR,
                            strcmp(words[5], "pillow") == 0 ? RESIZE_AS_PILLOW : RESIZE_AS_TORCHVISION};
        ok = image_resize(&resized, &read, &args, &err);
    }
    const image *result = count == 6 ? &resized : &read;
    if (ok) {
        printf("P6 %d %d 255\n", result->width, result->height);
        fwrite(result->rgb, 3 * (size_t)result->width, result->height, stdout);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    image_free(&read);
    image_free(&resized);
    bytes_free(&file);
    return !ok;
}
