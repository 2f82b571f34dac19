/* Finds and opens devices. The names are llama.cpp's, in either case: `none` or `CPU`, `CUDA0`, and also `reference`.
 * `NAME:variant`, such as `CPU:avx2`, picks a set of kernels. GPU backends are modules beside the executable, loaded
 * on first need and never unloaded. Any thread may call.
 *
 * If there is a GPU that Hearth cannot use, listing the devices or opening the best one logs a notice that says why. */
#pragma once

#include "plan/backend.h"

enum { MAX_OF_A_KIND = 16, MAX_DEVICES = 3 * MAX_OF_A_KIND + 2 };

/* Describes the devices, best first, and returns how many: GPUs, the CPU, `reference`, and last emulated GPUs.
 * This and the next call take some video memory on each CUDA or HIP device. Opening one leaves the others alone. */
int devices_list(device_info devices[MAX_DEVICES]);

/* The GPUs among which a model may be split unasked: `one`, and the others of its backend and sort. */
int devices_list_peers(const device_info *one, device_info peers[MAX_DEVICES]);

/* Takes its memory from each device that is the same card as an earlier one, and says so in its description. */
void devices_mark_repeats(device_info *devices, int count);

/* The name of each set of kernels that a device can run, best first; NULL past the last or for an unknown device. */
const char *devices_variant(const char *name, int index);

/* NULL or "" opens the best device. One that was named and is missing is an error that gives the reason, and so
 * is one that fails its first check (first_use.h). Thread counts of 0 choose. The caller closes the result with its
 * `close`. */
backend *devices_open(const char *name, int threads, int prompt_threads, error *err);

/* The same without that check, for the selftest. */
backend *devices_open_unchecked(const char *name, int threads, error *err);
