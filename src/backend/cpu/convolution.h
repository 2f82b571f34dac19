/* The causal convolution that delta and short_conv share, and its ring of recent inputs. */
#pragma once

#include "backend/cpu/steps.h"

/* For a step's `keep`: the taps, with a line for each tap in place of each channel. */
void *convolution_keep_taps(const weight *taps, const cache *ring, carver *memory);

/* Some channels of one span. `in` and `out` point at the first of them in the batch's first row. */
typedef struct convolution {
    const cache *ring;
    const span *rows;
    int first_channel, channels;
    const float *in;
    float *out;
    size_t in_stride, out_stride;
} convolution;

/* Also keeps the span's last inputs in the ring. */
void convolution_run(const step_run *run, const convolution *c);
