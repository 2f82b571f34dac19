/* Runs an image encoder on a device, and keeps its latest results. One thread at a time, while the device is idle. */
#pragma once

#include "engine/picture.h"
#include "plan/backend.h"

typedef struct encoder encoder;

/* What encoder_open and the largest image take. All that is not on the device is in `host_bytes`. */
bool encoder_measure(const tower *t, backend *device, memory_need *need, error *err);

/* Borrows both. */
encoder *encoder_open(const tower *t, backend *device, error *err);
void encoder_close(encoder *e);

const tower *encoder_tower(const encoder *e);

/* The embedding of each of the picture's tokens, valid until the next encoder_run; or NULL if they are not kept. */
const float *encoder_recall(encoder *e, const picture *p);

/* Computes and keeps them. */
const float *encoder_run(encoder *e, const picture *p, error *err);
