/* Drafts with the model's MTP block. Every run of the model keeps the block's cache up to date, so there is nothing to
 * catch up on and nothing to remember. Nothing here makes a request fail. For the engine's thread. */
#pragma once

#include "engine/draft_choice.h"
#include "engine/runner.h"
#include "engine/task.h"

/* All is the main model's, and borrowed. */
typedef struct draft_block {
    runner *steps; /* NULL without a block */
    memory *conversations;
    bool may_trim; /* the head, to the tokens that the text uses */
} draft_block;

/* As a round's `extend`. The drafted rows stay in the tasks' sequences, within the offers' room. */
draft_run draft_block_extend(const draft_block *d, const draft_chooser *chooser, task *const *tasks, offer *offers,
                             int count);

/* Does the work of drafting each span's tokens but the first, and leaves the sequences as they were. */
bool draft_block_rehearse(const draft_block *d, const hearth_batch *rows, int vocabulary, error *err);

/* Takes the rows of draft_block_extend out again, before the model runs. */
void draft_block_withdraw(const draft_block *d, task *const *tasks, int count);
