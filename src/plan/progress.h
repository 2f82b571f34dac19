/* How loading reports the weights that it has put in place. */
#pragma once

#include "base/common.h"

typedef struct progress {
    void (*advance)(void *context, size_t more_bytes); /* may be NULL */
    void *context;
} progress;
