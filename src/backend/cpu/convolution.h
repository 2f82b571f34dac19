/* The causal convolution that delta and short_conv share, and its ring of recent inputs. */
#pragma once

#include "backend/cpu/steps.h"

/* For a step's `keep`: the taps, with a line for each tap in place of each channel. */
void *convolution_keep_taps(const weight *taps, const cache *ring, carver *memory);

/* Some channels of one span. `in` points at the first of them in the batch's first row. */
typedef struct convolution {
    const cache *ring;
    const span *rows;
    int first_channel, channels;
    const float *in;
    size_t in_stride;
} convolution;

/* Some of the span's rows, which are numbered as in the batch. */
void convolution_run(const step_run *run, const convolution *c, int first_row, int rows, float *out, size_t out_stride);

/* Keeps the span's last inputs in the ring. Only a span of over MAX_TENTATIVE rows overwrites any that it reads. */
void convolution_remember(const step_run *run, const convolution *c);
