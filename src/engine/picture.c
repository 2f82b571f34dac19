#include "engine/picture.h"

#include "state/image_token.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static void name_tokens(picture *p, const tower *t, token_grid grid)
{
    const int32_t size[] = {p->resized.width, p->resized.height};
    p->name = fingerprint_add(fingerprint_add(p->encoder, size, sizeof size), p->resized.rgb,
                              3 * (size_t)size[0] * (size_t)size[1]);
    for (int32_t i = 0; i < grid.columns * grid.lines; i++) {
        image_place place = i % grid.columns ? PLACE_IN_LINE : i ? PLACE_STARTS_LINE : PLACE_STARTS_GRID;
        p->tokens[i] = image_token(t->keeps_grid ? place : PLACE_AS_TEXT, fingerprint_add(p->name, &i, sizeof i).low);
    }
}

picture *picture_open(const tower *t, fingerprint encoder, const void *file, size_t length, error *err)
{
    image decoded = {0}, resized = {0};
    token_grid grid;
    bool is_read = image_decode(&decoded, file, length, err) && tower_resize(t, &decoded, &resized, &grid, err);
    image_free(&decoded);
    if (!is_read)
        return NULL;
    size_t count = (size_t)grid.columns * (size_t)grid.lines;
    picture *p = malloc(sizeof *p + count * sizeof *p->tokens);
    if (!p) {
        image_free(&resized);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *p = (picture){{resized.width, resized.height, p->tokens, count, t->opening, t->closing}, resized, encoder};
    atomic_init(&p->holders, 1);
    name_tokens(p, t, grid);
    return p;
}

void picture_drop(const picture *held)
{
    picture *p = (picture *)held;
    if (!p || atomic_fetch_sub(&p->holders, 1) > 1)
        return;
    image_free(&p->resized);
    free(p);
}

static bool check_offer(const picture_offer *offer, error *err)
{
    if (offer->count < 0 || (offer->count && !offer->images))
        return FAIL(err, HEARTH_INVALID, "image_count does not match the images");
    for (int i = 0; i < offer->count; i++) {
        const picture *p = (const picture *)offer->images[i];
        if (!p || !fingerprint_equal(p->encoder, offer->terms.encoder) ||
            p->shown.token_count > (size_t)offer->terms.most_tokens)
            return FAIL(err, HEARTH_INVALID, "image %d was not opened for this model", i);
    }
    return true;
}

static picture *find(const picture_offer *offer, const int32_t *tokens, int count)
{
    for (int i = 0; i < offer->count; i++) {
        const hearth_image *shown = offer->images[i];
        if (shown->token_count <= (size_t)count && !memcmp(shown->tokens, tokens, shown->token_count * sizeof *tokens))
            return (picture *)shown;
    }
    return NULL;
}

bool pictures_place(picture_list *list, const int32_t *tokens, int count, const picture_offer *offer, error *err)
{
    *list = (picture_list){0};
    if (!check_offer(offer, err))
        return false;
    for (int at = 0, capacity = 0; at < count;) {
        if (!is_image_token(tokens[at])) {
            at++;
            continue;
        }
        picture *p = find(offer, tokens + at, count - at);
        if (!p)
            return FAIL(err, HEARTH_INVALID, "there is no token %d, and no whole image starts with it", tokens[at]);
        if (list->count == capacity) {
            capacity = MAX(2 * capacity, offer->count);
            placed_picture *more = realloc(list->items, (size_t)capacity * sizeof *more);
            if (!more)
                return FAIL_NO_MEMORY(err);
            list->items = more;
        }
        atomic_fetch_add(&p->holders, 1);
        list->items[list->count++] = (placed_picture){p, at, at + (int)p->shown.token_count};
        at += (int)p->shown.token_count;
    }
    return true;
}

void pictures_free(picture_list *list)
{
    for (int i = 0; i < list->count; i++)
        picture_drop(list->items[i].content);
    free(list->items);
    *list = (picture_list){0};
}

const placed_picture *pictures_from(const picture_list *list, int index)
{
    for (int i = 0; i < list->count; i++)
        if (list->items[i].end > index)
            return &list->items[i];
    return NULL;
}
