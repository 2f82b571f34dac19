/* An image that is ready for one model's encoder, and the places of such images in a prompt. */
#pragma once

#include "model/tower.h"
#include "state/fingerprint.h"

/* It never changes, and any thread may hold it. */
typedef struct picture {
    hearth_image shown;
    image resized;
    fingerprint encoder, name; /* the second stands for the first and the pixels */
    _Atomic int holders;
    int32_t tokens[];
} picture;

/* `encoder` stands for the tower's keys and weights. The caller holds the result. */
picture *picture_open(const tower *t, fingerprint encoder, const void *file, size_t length, error *err);
void picture_drop(const picture *held); /* accepts NULL */

typedef struct placed_picture {
    const picture *content;
    int first, end; /* among the tokens */
} placed_picture;

typedef struct picture_list {
    placed_picture *items; /* in order */
    int count;
} picture_list;

/* Which pictures a model takes. Zeros if it has no encoder. */
typedef struct picture_terms {
    fingerprint encoder;
    int most_tokens; /* two models with one encoder may differ in this, and it sizes the encoder's buffers */
} picture_terms;

typedef struct picture_offer {
    const hearth_image *const *images;
    int count;
    picture_terms terms;
} picture_offer;

/* Finds an image for every negative token, and holds those. Free the list also after a failure. */
bool pictures_place(picture_list *list, const int32_t *tokens, int count, const picture_offer *offer, error *err);
void pictures_free(picture_list *list);

/* The first that has a token at `index` or later; or NULL. */
const placed_picture *pictures_from(const picture_list *list, int index);
