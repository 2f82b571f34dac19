#include "cli/chat_images.h"

#include "base/common.h"
#include "base/file.h"
#include "cli/words.h"

#include <string.h>

enum { MOST_FILE_BYTES = 1 << 30 }; /* the largest image takes half of it, with 16 bits, alpha and no compression */

static bool add_file(chat_images *images, const hearth_model *model, const char *path, error *err)
{
    bytes file = {0};
    bool is_read = file_read(path, MOST_FILE_BYTES, &file, err);
    const hearth_image *image = is_read ? hearth_image_open(model, file.data, file.length, err) : NULL;
    bytes_free(&file);
    if (is_read && !image)
        error_prefix(err, "%s", path);
    if (!image)
        return false;
    bytes_append(&images->list, &image, sizeof(const hearth_image *));
    if (images->list.failed) {
        hearth_image_close(image);
        return FAIL_NO_MEMORY(err);
    }
    images->count++;
    return true;
}

/* Drops spaces and quotes around it, and backslashes where they cannot be separators. */
static void write_plain_path(word path, bytes *out)
{
    while (path.length && *path.text == ' ')
        path = (word){path.text + 1, path.length - 1};
    while (path.length && path.text[path.length - 1] == ' ')
        path.length--;
    bool is_quoted = path.length > 1 && strchr("'\"", *path.text) && path.text[path.length - 1] == *path.text;
    bool has_escapes = !is_quoted && !strchr(FILE_SEPARATORS, '\\');
    bytes_truncate(out, 0);
    bytes_append_text(out, "");
    for (size_t i = is_quoted; i < path.length - is_quoted; i++) {
        i += has_escapes && path.text[i] == '\\' && i + 1 < path.length;
        bytes_append(out, path.text + i, 1);
    }
}

bool chat_images_add(chat_images *images, const hearth_model *model, const char *paths, error *err)
{
    if (file_exists(paths))
        return add_file(images, model, paths, err);
    bytes path = {0};
    write_plain_path((word){paths, strlen(paths)}, &path);
    const char *separators = !path.failed && file_exists(path.data) ? "" : ",";
    int before = images->count;
    bool ok = true;
    for (word next; ok && words_next(&paths, separators, &next);) {
        write_plain_path(next, &path);
        ok = path.failed ? FAIL_NO_MEMORY(err) : add_file(images, model, path.data, err);
    }
    bytes_free(&path);
    if (!ok)
        chat_images_keep(images, before);
    return ok && (images->count > before || FAIL(err, HEARTH_INVALID, "name the image's file"));
}

void chat_images_keep(chat_images *images, int count)
{
    while (images->count > count)
        hearth_image_close(chat_images_items(images)[--images->count]);
    images->sent = MIN(images->sent, count);
    bytes_truncate(&images->list, (size_t)count * sizeof(const hearth_image *));
    if (!count)
        bytes_free(&images->list);
}
