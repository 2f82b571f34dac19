/* Every step in plain C with double accumulators, on one thread. Slow, and the specification of the other backends. */
#pragma once

#include "plan/backend.h"

extern const backend_kind reference_backend_kind;
