/* A conversation's images on their way through the template. Each image part becomes a text that no other text can
 * foresee, so that it survives where the template knows no images, as in a tool's result, and none can pose as it. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

typedef struct image_marks {
    const hearth_image *const *images;
    size_t count;
    char lead[24]; /* of each mark; the image's number follows */
} image_marks;

/* A mark in a prompt. */
typedef struct image_place {
    const hearth_image *image; /* NULL if there is none; then both offsets are the prompt's length */
    size_t start, end;
} image_place;

/* Changes `messages`, which are those of `chat`, parsed and not yet checked. */
bool image_marks_put(image_marks *m, const hearth_chat *chat, json_t *messages, error *err);

image_place image_marks_find(const image_marks *m, const bytes *prompt, size_t from);

/* Puts each image's opening and closing around its mark. Fails unless the prompt has each mark once. */
bool image_marks_frame(const image_marks *m, bytes *prompt, error *err);

/* For a prompt without frames: makes each mark HEARTH_IMAGE_MARKER. */
void image_marks_publish(const image_marks *m, bytes *prompt);
