#include "engine/residency.h"

#include "base/log.h"
#include "base/thread.h"

enum { MIB = 1 << 20, NOTABLE_BYTES = 64 * MIB };

int64_t residency_wait_us(const residency *r, int64_t now_us)
{
    return r->period_us ? MAX(0, r->used_us + r->period_us - now_us) : -1;
}

void residency_beat(residency *r)
{
    for (size_t i = 0; i < COUNT_OF(r->devices); i++) {
        backend *b = r->devices[i];
        error err;
        if (b && b->beat && !b->beat(b, &err)) {
            log_line(LOG_NOTICE, "the heartbeat of %s has stopped: %s", b->device.name, err.message);
            r->period_us = 0;
        }
    }
    r->used_us = clock_us();
}

void residency_check_budget(residency *r)
{
    for (size_t i = 0; i < COUNT_OF(r->devices); i++) {
        backend *b = r->devices[i];
        if (!b || !b->excess_bytes)
            continue;
        size_t excess = b->excess_bytes(b);
        if (excess >= 2 * r->told_bytes[i] + NOTABLE_BYTES) {
            log_line(LOG_NOTICE,
                     "the system now grants %zu MiB less of %s's memory than is in use, so replies may be slow: close "
                     "what else uses it, or load the model again",
                     excess / MIB, b->device.name);
            r->told_bytes[i] = excess;
        } else if (!excess && r->told_bytes[i]) {
            log_line(LOG_NOTICE, "the system again grants all of %s's memory that is in use", b->device.name);
            r->told_bytes[i] = 0;
        }
    }
}
