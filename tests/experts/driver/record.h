#pragma once

#include "experts/replay.h"

/* Reads a text as one prompt on the CPU, and keeps every token's choice of experts. */
bool record_trace(const char *model_path, const char *text_path, trace *out, error *err);
