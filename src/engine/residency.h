/* Whether a model stays in video memory. Windows moves all of an idle process's to RAM, and may at any time grant a
 * process less than it holds. For the thread that has the devices. */
#pragma once

#include "engine/placement.h"

typedef struct residency {
    backend *devices[MAX_OWN_SHARES + 1]; /* borrowed; any may be NULL, or no GPU */
    int64_t period_us;                    /* between heartbeats; 0 for none */
    int64_t used_us;                      /* when the devices last had work */
    size_t told_bytes[MAX_OWN_SHARES + 1];
} residency;

/* Until the next heartbeat: 0 if it is due, and negative if there is none to come. */
int64_t residency_wait_us(const residency *r, int64_t now_us);

/* After a failure, which is logged, there are no more. */
void residency_beat(residency *r);

/* Logs when a device has come to hold much more than it is granted, and when that has passed. */
void residency_check_budget(residency *r);
