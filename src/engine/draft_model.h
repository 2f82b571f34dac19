/* Drafts with a smaller model. It uses a task's sequence number in caches of its own, and reads the task's tokens only
 * when it is asked to draft. Nothing here makes a request fail. For the engine's thread. */
#pragma once

#include "engine/draft_choice.h"
#include "engine/runner.h"
#include "engine/task.h"

typedef struct draft_model draft_model;

/* All is borrowed. The context and the sequences are as many as the main model's. */
typedef struct draft_model_setup {
    const placement *where;
    runner *steps;
    memory *conversations;
    int vocabulary;
} draft_model_setup;

draft_model *draft_model_open(const draft_model_setup *setup, error *err);
void draft_model_close(draft_model *d);

/* How many tokens it has yet to read, besides the last. Comes first in each round. */
int draft_model_backlog(draft_model *d, const task *t);

/* As a round's `extend`. An offer whose backlog is longer than a run stops growing, and is nearer next time. */
draft_run draft_model_extend(draft_model *d, const draft_chooser *chooser, task *const *tasks, offer *offers,
                             int count);

/* After a round: drops the drafted rows that the task has not taken. Its first `unchanged` tokens, which are fewer
 * than it has, are as they were; -1 if they have been shifted. */
void draft_model_settle(draft_model *d, const task *t, int unchanged);

void draft_model_release(draft_model *d, int sequence);
