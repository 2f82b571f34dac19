#include "engine/picture_shelf.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_BYTES = 256 << 20, MOST_PICTURES = 1024, MOST_DECODERS = 2 };

typedef struct shelved {
    fingerprint file;
    picture *content;
} shelved;

struct picture_shelf {
    const tower *tower;
    fingerprint encoder;
    monitor *lock; /* guards the rest */
    int decoders, count;
    size_t held_bytes;
    shelved items[MOST_PICTURES];
};

picture_shelf *picture_shelf_open(const tower *t, fingerprint encoder, error *err)
{
    picture_shelf *s = calloc(1, sizeof *s);
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    s->tower = t;
    s->encoder = encoder;
    if ((s->lock = monitor_open(err)))
        return s;
    free(s);
    return NULL;
}

void picture_shelf_close(picture_shelf *s)
{
    if (!s)
        return;
    for (int i = 0; i < s->count; i++)
        picture_drop(s->items[i].content);
    monitor_close(s->lock);
    free(s);
}

static size_t bytes_of(const picture *p)
{
    return 3 * (size_t)p->resized.width * (size_t)p->resized.height;
}

static picture *find(const picture_shelf *s, fingerprint file)
{
    for (int i = 0; i < s->count; i++)
        if (fingerprint_equal(s->items[i].file, file))
            return s->items[i].content;
    return NULL;
}

/* Room is made at random. Dropping the oldest would keep nothing of use to a conversation that is a little too large,
 * whose images come in the same order each time. */
static void put(picture_shelf *s, fingerprint file, picture *p)
{
    if (bytes_of(p) > MOST_BYTES || find(s, file))
        return;
    while (s->count && (s->count == MOST_PICTURES || s->held_bytes + bytes_of(p) > MOST_BYTES)) {
        shelved *victim = &s->items[file.low % (uint64_t)s->count];
        s->held_bytes -= bytes_of(victim->content);
        picture_drop(victim->content);
        *victim = s->items[--s->count];
    }
    atomic_fetch_add(&p->holders, 1);
    s->held_bytes += bytes_of(p);
    s->items[s->count++] = (shelved){file, p};
}

const picture *picture_shelf_take(picture_shelf *s, const void *file, size_t length, error *err)
{
    fingerprint name = fingerprint_add(s->encoder, file, length);
    picture *p;
    monitor_lock(s->lock);
    while (!(p = find(s, name)) && s->decoders == MOST_DECODERS)
        monitor_wait(s->lock, -1);
    if (p)
        atomic_fetch_add(&p->holders, 1);
    else
        s->decoders++;
    monitor_unlock(s->lock);
    if (p)
        return p;

    int64_t start_us = clock_us();
    p = picture_open(s->tower, s->encoder, file, length, err);
    if (p)
        log_line(LOG_DEBUG, "read an image of %zu bytes in %.0f ms", length, (double)(clock_us() - start_us) / 1e3);
    monitor_lock(s->lock);
    s->decoders--;
    if (p)
        put(s, name, p);
    monitor_wake_all(s->lock);
    monitor_unlock(s->lock);
    return p;
}
