/* An MTP block (mtp.h) that takes a model's streams as they leave the last layer, each beside the token's embedding,
 * and has streams of its own. `states` are streams side by side. Call these in their order. */
#pragma once

#include "model/layers.h"

typedef struct stream_mtp {
    int count;
    join_step joins[MAX_STREAMS];
    const weight *table;
    project_step head;
} stream_mtp;

/* After layer_head. False if no block is wanted. Else tensors' names are the block's from here on. */
bool stream_mtp_begin(loader *l, stream_mtp *block, value embedding, int count);

/* Returns the step that would give the layer its streams in the main steps. The norm is for each stream. */
spread_step stream_mtp_enter(loader *l, stream_mtp *block, value states, norm state_norm);

/* The same in the draft steps. */
spread_step stream_mtp_begin_drafts(loader *l, stream_mtp *block);

/* Leaves the block's own streams for the next drafted row. */
void stream_mtp_keep(loader *l, stream_mtp *block, value states);

/* `x` has the wanted rows. */
void stream_mtp_finish(loader *l, stream_mtp *block, value x, norm head_norm);
