/* What the layers under device.h have in common: a device's first failure, and its pipelines, which are made when first
 * dispatched and on all cores. A layer's `struct device` starts with one. Any thread may call. */
#pragma once

#include "backend/shader/device.h"
#include "base/bytes.h"
#include "base/thread.h"

#include <stdatomic.h>

typedef struct device_core {
    atomic_bool is_shared;
    monitor *compiling; /* the lock of the pipelines */
    bytes pipelines;
    size_t begun_count; /* the rest are expected */

    monitor *lock; /* of the queues and the failure */
    atomic_bool failed;
    error failure;
} device_core;

bool device_core_open(device *d, error *err);
void device_core_close(device *d); /* destroys the pipelines */
void device_fail(device *d, const error *why);
void *pipeline_for(device *d, const pipeline_key *key); /* NULL if the device has failed */

/* The layer provides these. The first returns NULL after failing the device. */
void *pipeline_make(device *d, const pipeline_key *key);
void pipeline_destroy(device *d, void *handle);
