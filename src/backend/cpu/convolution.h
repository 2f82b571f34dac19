/* The causal convolution that several steps share, and the ring of recent inputs. */
#pragma once

#include "backend/cpu/steps.h"

/* For a step's `keep`: the taps, with a line for each tap in place of each channel. */
void *convolution_keep_taps(const weight *taps, carver *memory);

/* Where the ring keeps the input of `index`. */
float *ring_input(const step_run *run, const cache *ring, int sequence, int index);

/* Some channels of one span. `in` points at the first of them in the batch's first row. */
typedef struct convolution {
    const cache *ring;
    const span *rows;
    int first_channel, channels;
    const float *in;
    size_t in_stride;
    int dilation; /* 1 if 0 */
} convolution;

/* Some of the span's rows, which are numbered as in the batch. */
void convolution_run(const step_run *run, const convolution *c, int first_row, int rows, float *out, size_t out_stride);

/* Keeps the span's last inputs in the ring. Only a span of over MAX_TENTATIVE rows overwrites any that it reads. */
void convolution_remember(const step_run *run, const convolution *c);
