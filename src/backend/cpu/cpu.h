/* The CPU backend: one device, "CPU", whose kernels are chosen at run time. docs/cpu.md has its design.
 * Its variants are the instruction sets in cpu.c that the machine can run. */
#pragma once

#include "plan/backend.h"

extern const backend_kind cpu_backend_kind;
