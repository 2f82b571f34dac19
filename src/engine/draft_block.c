#include "engine/draft_block.h"

#include "base/log.h"
#include "base/thread.h"

enum { RECENT_TOKENS = 256, MISSES_DIVISOR = 32, MOST_HALVINGS = 3 };

/* The head is most of a draft's cost, and tokenizers give common tokens low numbers. So it is halved for as long as the
 * text has next to no tokens in the part that goes. */
static int tokens_in_use(const draft_block *d, const int32_t *tokens, int count, int vocabulary)
{
    int recent = MIN(count, RECENT_TOKENS), kept = vocabulary;
    for (int i = 1; d->may_trim && recent && i <= MOST_HALVINGS; i++) {
        int fewer = ROUND_UP(vocabulary >> i, PICK_GRAIN), misses = 0;
        for (const int32_t *token = tokens + count - recent; token < tokens + count; token++)
            misses += *token >= fewer;
        if (fewer < kept && misses <= recent / MISSES_DIVISOR)
            kept = fewer;
    }
    return kept;
}

static void add_row(const draft_block *d, int sequence, int32_t token)
{
    memory_before_run(d->conversations, sequence, 1);
    runner_add_draft(d->steps, sequence, token);
}

static bool run_rows(const draft_block *d, int among, int vocabulary, results *out, error *err)
{
    return runner_run_drafts(d->steps, MIN(DRAFT_CANDIDATES, vocabulary), among < vocabulary ? among : 0, out, err);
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
        add_row(d, j->sequence, o->count ? o->tokens[o->count - 1] : j->tokens[j->count - 1]);
        among = MAX(among, tokens_in_use(d, j->tokens, j->count, chooser->vocabulary));
        run.rows++;
    }
    if (!run.rows)
        return run;
    int pick = MIN(DRAFT_CANDIDATES, chooser->vocabulary);
    error why;
    results out;
    int64_t start_us = clock_us();
    bool ran = run_rows(d, among, chooser->vocabulary, &out, &why);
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

bool draft_block_rehearse(const draft_block *d, const hearth_batch *rows, int vocabulary, error *err)
{
    sequence_set *state = runner_state(d->steps);
    const hearth_span *end = rows->spans + rows->span_count;
    int drafted = 0, longest = 0;
    bool ran = true;
    for (const hearth_span *s = rows->spans; s < end; s++)
        longest = MAX(longest, MIN(s->count - 1, MAX_DRAFT));
    for (; ran && drafted < longest; drafted++) {
        int among = 0;
        for (const hearth_span *s = rows->spans; s < end; s++) {
            if (drafted >= s->count - 1)
                continue;
            add_row(d, s->sequence, s->tokens[drafted]);
            int length = state_length(state, s->sequence);
            among = MAX(among, tokens_in_use(d, state_tokens(state, s->sequence), length, vocabulary));
        }
        ran = run_rows(d, among, vocabulary, &(results){0}, err);
    }
    for (const hearth_span *s = rows->spans; s < end; s++)
        state_rollback(state, s->sequence, state_length(state, s->sequence) - MIN(drafted, s->count - 1));
    return ran;
}

void draft_block_withdraw(const draft_block *d, task *const *tasks, int count)
{
    for (int i = 0; i < count; i++)
        state_rollback(runner_state(d->steps), tasks[i]->work->sequence, task_length(tasks[i]) - 1);
}
