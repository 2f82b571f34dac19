#include "engine/draft_block.h"

#include "base/log.h"
#include "base/thread.h"

enum { RECENT_TOKENS = 256, MISSES_DIVISOR = 32, MOST_HALVINGS = 3 };

/* The head is most of a draft's cost, and tokenizers give common tokens low numbers. So it is halved for as long as the
 * text has next to no tokens in the part that goes. */
static int tokens_in_use(const job *j, int vocabulary)
{
    int recent = MIN(j->count, RECENT_TOKENS), kept = vocabulary;
    for (int i = 1; i <= MOST_HALVINGS; i++) {
        int fewer = ROUND_UP(vocabulary >> i, PICK_GRAIN), misses = 0;
        for (const int32_t *token = j->tokens + j->count - recent; token < j->tokens + j->count; token++)
            misses += *token >= fewer;
        if (fewer < kept && misses <= recent / MISSES_DIVISOR)
            kept = fewer;
    }
    return kept;
}

draft_run draft_block_extend(const draft_block *d, const draft_chooser *chooser, task *const *tasks, offer *offers,
                             int count)
{
    draft_run run = {0};
    int among = 0;
    for (int i = 0; i < count; i++) {
        const job *j = tasks[i]->work;
        const offer *o = &offers[i];
        if (!o->is_growing)
            continue;
        memory_before_run(d->conversations, j->sequence, 1);
        runner_add_draft(d->steps, j->sequence, o->count ? o->tokens[o->count - 1] : j->tokens[j->count - 1]);
        among = MAX(among, d->may_trim ? tokens_in_use(j, chooser->vocabulary) : chooser->vocabulary);
        run.rows++;
    }
    if (!run.rows)
        return run;
    int pick = MIN(DRAFT_CANDIDATES, chooser->vocabulary);
    error why;
    results out;
    int64_t start_us = clock_us();
    bool ran = runner_run_drafts(d->steps, pick, among < chooser->vocabulary ? among : 0, &out, &why);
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
