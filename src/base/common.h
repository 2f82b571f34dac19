/* Small arithmetic that every folder uses. The macros evaluate their arguments more than once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(n, step) (((n) + (step)-1) / (step))
#define ROUND_UP(n, step) (DIVIDE_UP(n, step) * (step))
