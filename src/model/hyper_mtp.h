/* An MTP block (mtp.h) that takes the model's streams as they leave the last layer, each beside the token's embedding,
 * and has streams of its own. */
#pragma once

#include "model/hyper.h"

typedef struct hyper_mtp_block {
    join_step joins[MAX_STREAMS];
    const weight *table;
    project_step head;
} hyper_mtp_block;

/* After layer_head. False if no block is wanted. Else `s` becomes the layer's input in the main steps. */
bool hyper_mtp_begin(loader *l, hyper_mtp_block *block, value embedding, hyper_streams *s);

/* Makes `s` the layer's input in the draft steps. */
void hyper_mtp_begin_drafts(loader *l, hyper_mtp_block *block, hyper_streams *s);

/* `site` is as for hyper_end. The block's own tensors of that name serve, if it has them. */
void hyper_mtp_finish(loader *l, hyper_mtp_block *block, const hyper_streams *s, const char *site);
