/* A job as the scheduler sees it. With `shift`, the caches hold its first tokens and its latest, without those between:
 * lengths and indices here count only those that are held. */
#pragma once

#include "engine/request.h"
#include "state/memory.h"

typedef struct task {
    job *work;
    int kept, dropped;
    int goal;                  /* its length when it was attached: up to there, rows are a prompt's */
    int attached_length;       /* the tokens that its sequence then held */
    uint64_t last_step;        /* in which it had rows */
    const struct task *leader; /* a running one, that is reading `shared` tokens for this one too */
    int shared;
    bool is_in_flight;    /* all of its rows are in steps that have not landed */
    int length_before;    /* of its sequence, before the last of those */
    bool has_read_prompt; /* from then on it may reuse what it has computed, whatever the job says */
    error failure;        /* of its image's encoder; the stepper ends it at its next call */
} task;

static inline int task_length(const task *t)
{
    return t->work->count - t->dropped;
}

/* The tokens from `index` on. Lowers `count` to as many as lie side by side. */
const int32_t *task_tokens(const task *t, int index, int *count);

/* `room` holds a context of tokens, and is used if some were dropped. */
memory_wish task_wish(const task *t, int32_t *room);

/* Catches up with job_take, dropping tokens if the context is full. Returns how many are as they were. */
int task_update(task *t, int context);
