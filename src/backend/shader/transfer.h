/* Copies between host memory and a device. Where the host cannot reach the device's memory they pass through two
 * buffers, of which one is filled while the other is sent. Not while the device works on the same bytes. */
#pragma once

#include "backend/shader/device.h"

typedef struct transfer {
    device *device;
    bool always_stages; /* for tests on a device that shares its memory */
    buffer *stages[2];
    command_list *lists[2];
    int current;
    bool has_begun; /* the current list */
    size_t used_bytes;
} transfer;

bool transfer_open(transfer *t, device *d, queue_kind queue, error *err);
void transfer_close(transfer *t); /* accepts a zeroed one */

/* Takes the bytes at once. They have arrived for all that is submitted after the next flush.
 * Between two flushes, no byte is sent twice. A failure is the device's. */
void transfer_send(transfer *t, range to, const void *from);
void transfer_copy(transfer *t, range to, range from); /* likewise, but reads `from` only after the flush */
void transfer_flush(transfer *t);

/* Flushes and waits. */
bool transfer_finish(transfer *t, error *err);
bool transfer_fetch(transfer *t, void *to, range from, error *err);
