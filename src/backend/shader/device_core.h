/* What the layers under device.h have in common: the list of devices, a device's first failure, and its pipelines,
 * which are made when first dispatched and on all cores. Any thread may call. */
#pragma once

#include "backend/shader/device.h"
#include "base/bytes.h"
#include "base/thread.h"

#include <stdatomic.h>

/* A GPU that can run the shaders, before it is opened. */
typedef struct adapter adapter;

enum { MOST_ADAPTERS = 64 };

int adapter_count(void); /* the first call looks for them */

/* A layer's `struct device` starts with one. */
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

/* ---- What the layer provides ---- */

int adapters_survey(error *why); /* called once. Puts the best first and returns how many; with none, says why */
const adapter *adapter_at(int index);
device_info adapter_describe(const adapter *a);

void *pipeline_make(device *d, const pipeline_key *key); /* NULL after failing the device */
void pipeline_destroy(device *d, void *handle);
