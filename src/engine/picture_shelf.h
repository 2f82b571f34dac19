/* The pictures of recent files. A client sends all of a conversation's images at each turn, and decoding one takes
 * longer than the rest of a short turn. Any thread may use an open shelf. */
#pragma once

#include "engine/picture.h"

typedef struct picture_shelf picture_shelf;

/* Borrows `t`. Both are as for picture_open. */
picture_shelf *picture_shelf_open(const tower *t, fingerprint encoder, error *err);
void picture_shelf_close(picture_shelf *s);

/* As picture_open. It waits while others are being decoded, since each may take half a gigabyte. */
const picture *picture_shelf_take(picture_shelf *s, const void *file, size_t length, error *err);
