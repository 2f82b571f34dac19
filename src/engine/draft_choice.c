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
    foresight seen = job_foresee(j, o->count, usable, usable_count, c->scratch);
    candidate chosen = usable[seen.place];
    o->tokens[o->count] = chosen.id;
    /* The model has the same noise, so it overturns a draw only where it differs from the drafter by the lead.
     * On a trained block, the mean of the two signs foretold acceptance better than either. */
    double chance = exp((double)chosen.logit - usable[0].logit) / total;
    o->confidences[o->count++] = (float)(seen.lead > 0 ? (chance + tanh(seen.lead / 2)) / 2 : chance);
}
