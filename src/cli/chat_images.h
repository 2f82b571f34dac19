/* The images of `hearth chat`: those in the conversation, and after them those that wait for the next turn. */
#pragma once

#include "base/bytes.h"

/* A zeroed one is empty. */
typedef struct chat_images {
    bytes list; /* of const hearth_image * */
    int count, sent;
} chat_images;

/* Takes a path as a terminal writes it when a file is dropped on it, or several between commas. */
bool chat_images_add(chat_images *images, const hearth_model *model, const char *paths, error *err);

/* Closes all but the first `count`. */
void chat_images_keep(chat_images *images, int count);

static inline const hearth_image *const *chat_images_items(const chat_images *images)
{
    return (const hearth_image *const *)(void *)images->list.data;
}
