#include "engine/draft_block.h"

#include "base/log.h"
#include "base/thread.h"

draft_run draft_block_extend(const draft_block *d, const draft_chooser *chooser, task *const *tasks, offer *offers,
                             int count)
{
    draft_run run = {0};
    for (int i = 0; i < count; i++) {
        const job *j = tasks[i]->work;
        const offer *o = &offers[i];
        if (!o->is_growing)
            continue;
        memory_before_run(d->conversations, j->sequence, 1);
        runner_add_draft(d->steps, j->sequence, o->count ? o->tokens[o->count - 1] : j->tokens[j->count - 1]);
        run.rows++;
    }
    if (!run.rows)
        return run;
    int pick = MIN(DRAFT_CANDIDATES, chooser->vocabulary);
    error why;
    results out;
    int64_t start_us = clock_us();
    bool ran = runner_run_drafts(d->steps, pick, &out, &why);
    if (!ran)
        log_line(LOG_DEBUG, "the MTP block did not draft: %s", why.message);
    for (size_t i = 0, wanted = 0; i < (size_t)count; i++) {
        offers[i].is_growing &= ran;
        if (offers[i].is_growing)
            draft_choose(chooser, tasks[i]->work, &offers[i], out.candidates + wanted++ * (size_t)pick, pick);
    }
    run.us = (double)(clock_us() - start_us);
    return run;
}

void draft_block_withdraw(const draft_block *d, task *const *tasks, int count)
{
    for (int i = 0; i < count; i++)
        state_rollback(runner_state(d->steps), tasks[i]->work->sequence, task_length(tasks[i]) - 1);
}
