#include "engine/stages.h"

#include <string.h>

bool stages_compile(const placement *where, memory_stage *compiled, progress report, error *err)
{
    for (int i = 0; i < where->stage_count; i++) {
        const stage *part = &where->stages[i];
        compiled[i] = (memory_stage){part->device, NULL, part->steps};
        if (!part->remote_rank &&
            !(compiled[i].compiled = part->device->compile(part->device, part->steps, &part->limits, report, err)))
            return false;
    }
    return true;
}

void stages_discard(const placement *where, memory_stage *compiled)
{
    for (int i = 0; i < where->stage_count; i++)
        if (compiled[i].compiled)
            compiled[i].device->discard(compiled[i].compiled);
}

bool stages_run(const placement *where, const memory_stage *compiled, int first, int end, batch work, results *out,
                error *err)
{
    int pick = work.wanted_count ? work.pick : 0;
    double *step_us = work.step_us;
    *out = (results){0};
    for (int i = first; i < end; i++) {
        const stage *part = &where->stages[i];
        bool is_last = stage_is_last(where, part);
        if (work.drafts && !is_last)
            continue;
        work.pick = is_last ? pick : 0;
        work.step_us = step_us ? step_us + part->first_step : NULL;
        *out = (results){0};
        if (!part->device->run(compiled[i].compiled, &work, out, err))
            return false;
        memcpy(work.inputs, out->outputs, sizeof work.inputs);
    }
    return true;
}
