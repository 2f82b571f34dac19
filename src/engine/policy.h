/* A model that is a robot policy. It has one program on one device, and neither a scheduler nor conversations. */
#pragma once

#include "engine/engine.h"
#include "model/pi05.h"

struct policy {
    pi05 *network;
    hearth_policy_info info;
    hearth_memory use;
    program_limits limits;

    /* With HEARTH_LOAD_ALL. The lock guards the program and what follows it. */
    int32_t begin_token;
    int32_t *pages;
    monitor *lock;
    program *compiled;
    row *rows[PI05_PHASES];
    float *pixels;          /* of one view */
    float *patches, *noise; /* the plan's inputs */
    double *step_us;        /* the profile */
    double *last_step_us;   /* one call's part of it */
};

extern const char *const policy_phase_names[PI05_PHASES];

static inline int policy_view_rows(const policy *p)
{
    return p->network->tower.side * p->network->tower.side;
}
