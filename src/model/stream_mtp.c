#include "model/stream_mtp.h"

bool stream_mtp_begin(loader *l, stream_mtp *block, value embedding, int count)
{
    if (!l->options->mtp_file)
        return false;
    int width = l->model->width, vocabulary = l->model->vocabulary;
    *block = (stream_mtp){count, .table = load_table(l, "token_embd.weight", width, vocabulary), .head = {embedding}};
    project_add_matrix(l, &block->head, loader_has(l, "output.weight") ? "output" : "token_embd", vocabulary);

    l->in_mtp_block = true;
    for (join_step *join = block->joins; join < block->joins + count; join++) {
        *join = (join_step){embedding, .norm = load_norm(l, "nextn.enorm.weight", width)};
        join->ring = plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = width, .taps = 2, .is_hint = true});
    }
    return true;
}

static value join_stream(loader *l, const stream_mtp *block, value states, int index)
{
    join_step join = block->joins[index];
    if (states.id)
        join.state = plan_slice(l->plan, states, index * l->model->width, l->model->width);
    return plan_join(l->plan, &join);
}

/* Checkpoints have a matrix for each half of a join, which llama.cpp's converter makes one. */
static spread_step mix_streams(loader *l, const stream_mtp *block, value states)
{
    int width = l->model->width;
    spread_step args = {.streams = block->count};
    for (int i = 0; i < block->count; i++) {
        value both = join_stream(l, block, states, i);
        if (!loader_has(l, "nextn.e_proj.weight")) {
            args.in[i] = layer_output(l, both, "nextn.eh_proj", 1, (value){0});
            continue;
        }
        if (i == 0)
            args.update = layer_output(l, plan_slice(l->plan, both, 0, width), "nextn.e_proj", 1, (value){0});
        args.in[i] = layer_output(l, plan_slice(l->plan, both, width, width), "nextn.h_proj", 1, (value){0});
    }
    return args;
}

spread_step stream_mtp_enter(loader *l, stream_mtp *block, value states, norm state_norm)
{
    for (int i = 0; i < block->count; i++)
        block->joins[i].state_norms[1] = state_norm;
    return mix_streams(l, block, states);
}

spread_step stream_mtp_begin_drafts(loader *l, stream_mtp *block)
{
    plan_begin_drafts(l->plan);
    value embedding = plan_embed(l->plan, &(embed_step){.table = block->table});
    for (int i = 0; i < block->count; i++)
        block->joins[i].in = embedding;
    return mix_streams(l, block, (value){0});
}

void stream_mtp_keep(loader *l, stream_mtp *block, value states)
{
    for (int i = 0; i < block->count; i++)
        join_stream(l, block, states, i);
}

void stream_mtp_finish(loader *l, stream_mtp *block, value x, norm head_norm)
{
    l->in_mtp_block = false;
    block->head.in = x;
    block->head.norm = head_norm;
    plan_end_drafts(l->plan, plan_project(l->plan, &block->head));
}
