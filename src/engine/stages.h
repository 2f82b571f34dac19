/* The stages of a placement, compiled: one entry for each. That of another rank has no program. */
#pragma once

#include "engine/placement.h"
#include "state/memory.h"

/* `compiled` starts zeroed. Discard it also after a failure. */
bool stages_compile(const placement *where, memory_stage *compiled, progress report, error *err);
void stages_discard(const placement *where, memory_stage *compiled);

/* Runs stages [first, end), each on the outputs of the one before. `pick` and `drafts` concern only the model's last
 * stage, and `step_us` has a sum for each step of the whole plan. */
bool stages_run(const placement *where, const memory_stage *compiled, int first, int end, batch work, results *out,
                error *err);

static inline bool stage_is_last(const placement *where, const stage *part)
{
    return part->first_step + part->steps->step_count == where->whole->step_count;
}
