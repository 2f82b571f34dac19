#include "backend/shader/transfer.h"

#include <string.h>

enum { STAGE_BYTES = 8 << 20 };

bool transfer_open(transfer *t, device *d, queue_kind queue, error *err)
{
    t->device = d;
    for (int i = 0; i < 2; i++) {
        t->stages[i] = buffer_open(d, MEMORY_HOST, STAGE_BYTES, err);
        if (!t->stages[i])
            return false;
        t->lists[i] = list_open(d, queue, 0);
    }
    return device_is_well(d, err);
}

void transfer_close(transfer *t)
{
    for (int i = 0; i < 2; i++) {
        list_close(t->lists[i]);
        buffer_close(t->stages[i]);
    }
}

static command_list *current_list(transfer *t)
{
    if (!t->has_begun)
        list_restart(t->lists[t->current]);
    t->has_begun = true;
    return t->lists[t->current];
}

/* Room for up to `byte_count` bytes in the current stage. */
static range take_room(transfer *t, size_t byte_count)
{
    if (t->used_bytes == STAGE_BYTES)
        transfer_flush(t);
    current_list(t); /* which waits for the stage's last use */
    range room = {t->stages[t->current], t->used_bytes, MIN(byte_count, STAGE_BYTES - t->used_bytes)};
    t->used_bytes += ROUND_UP(room.bytes, 16);
    return room;
}

static uint8_t *direct_view(const transfer *t, range r)
{
    return !t->always_stages && buffer_data(r.buffer) ? buffer_data(r.buffer) + r.at : NULL;
}

void transfer_send(transfer *t, range to, const void *from)
{
    uint8_t *view = direct_view(t, to);
    if (view)
        memcpy(view, from, to.bytes);
    for (size_t done = 0; !view && done < to.bytes;) {
        range room = take_room(t, to.bytes - done);
        memcpy(buffer_data(room.buffer) + room.at, (const uint8_t *)from + done, room.bytes);
        list_copy(t->lists[t->current], (range){to.buffer, to.at + done, room.bytes}, room);
        done += room.bytes;
    }
}

void transfer_copy(transfer *t, range to, range from)
{
    list_copy(current_list(t), to, from);
}

void transfer_flush(transfer *t)
{
    if (!t->has_begun)
        return;
    list_end(t->lists[t->current]);
    list_submit(t->lists[t->current]);
    t->current = !t->current;
    t->has_begun = false;
    t->used_bytes = 0;
}

bool transfer_finish(transfer *t, error *err)
{
    transfer_flush(t);
    list_wait(t->lists[t->current]);
    list_wait(t->lists[!t->current]);
    return device_is_well(t->device, err);
}

bool transfer_fetch(transfer *t, void *to, range from, error *err)
{
    transfer_flush(t);
    for (size_t done = 0; done < from.bytes;) { /* also where the host could read the memory, which is often uncached */
        range room = take_room(t, from.bytes - done);
        list_copy(t->lists[t->current], room, (range){from.buffer, from.at + done, room.bytes});
        if (!transfer_finish(t, err))
            return false;
        memcpy((uint8_t *)to + done, buffer_data(room.buffer) + room.at, room.bytes);
        done += room.bytes;
    }
    return true;
}
