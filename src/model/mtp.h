/* The MTP block: one more layer, which guesses the next token from a row's token and the final state of the row
 * before it. So its cell for a token depends on no later token, and is remembered like any other.
 *
 * The main steps only store its keys and values. The draft steps run all of it, and leave their own state for the next
 * drafted row. Both use the model's embedding and head; a block's own copies of those are passed over.
 *
 *     mtp_block block;
 *     if (!mtp_begin(l, &block, embedding, x))
 *         return;
 *     ... store the keys and values of block.in ...
 *     mtp_finish(l, &block, layer(l, mtp_begin_drafts(l, &block))); */
#pragma once

#include "model/layers.h"

typedef struct mtp_block {
    value in; /* of the layer, in the main steps */
    join_step join;
    const weight *table;
    project_step head;
} mtp_block;

/* After layer_head, whose input was `x`. False if no block is wanted. */
bool mtp_begin(loader *l, mtp_block *block, value embedding, value x);

/* Returns the layer's input in the draft steps. */
value mtp_begin_drafts(loader *l, mtp_block *block);
void mtp_finish(loader *l, mtp_block *block, value x);
