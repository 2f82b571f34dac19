#include "engine/draft_choice.h"

#include <math.h>

enum { JUDGED_CANDIDATES = 10 }; /* llama.cpp holds --spec-draft-p-min against the softmax of so many */

void draft_choose(const draft_chooser *c, job *j, offer *o, const candidate *best, int count)
{
    candidate usable[DRAFT_CANDIDATES];
    int usable_count = 0;
    double total = 0, judged_total = 0;
    for (const candidate *one = best; one < best + count && isfinite(one->logit); one++) {
        if (one->id >= c->vocabulary)
            continue;
        usable[usable_count++] = *one;
        total += exp((double)one->logit - usable[0].logit);
        judged_total = usable_count <= JUDGED_CANDIDATES ? total : judged_total;
    }
    o->is_growing = usable_count && 1 / judged_total >= c->least_probability;
    if (!o->is_growing)
        return;
    candidate chosen = usable[job_foresee(j, o->count, usable, usable_count, c->scratch)];
    o->tokens[o->count] = chosen.id;
    o->confidences[o->count++] = (float)(exp((double)chosen.logit - usable[0].logit) / total);
}
