#include "model/mtp.h"

static value mix(loader *l, const join_step *join)
{
    return layer_output(l, plan_join(l->plan, join), "nextn.eh_proj", 1, (value){0});
}

bool mtp_begin(loader *l, mtp_block *block, value embedding, value x)
{
    if (!l->options->mtp_file)
        return false;
    int width = l->model->width, vocabulary = l->model->vocabulary;
    *block = (mtp_block){.table = load_table(l, "token_embd.weight", width, vocabulary)};
    block->head = (project_step){.in = x, .norm = load_norm(l, "output_norm.weight", width)};
    project_add_matrix(l, &block->head, loader_has(l, "output.weight") ? "output" : "token_embd", vocabulary);

    l->in_mtp_block = true;
    join_step *join = &block->join;
    *join = (join_step){embedding, x, load_norm(l, "nextn.enorm.weight", width), {block->head.norm}};
    join->state_norms[1] = load_norm(l, "nextn.hnorm.weight", width);
    join->ring = plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = width, .taps = 2, .is_hint = true});
    block->in = mix(l, join);
    return true;
}

value mtp_begin_drafts(loader *l, mtp_block *block)
{
    plan_begin_drafts(l->plan);
    block->join.in = plan_embed(l->plan, &(embed_step){.table = block->table});
    block->join.state = (value){0};
    return mix(l, &block->join);
}

void mtp_finish(loader *l, mtp_block *block, value x)
{
    if (loader_has(l, "nextn.shared_head_norm.weight"))
        block->head.norm = load_norm(l, "nextn.shared_head_norm.weight", x.width);
    l->in_mtp_block = false;
    block->join.state = x;
    block->join.state_norms[0] = block->head.norm;
    plan_join(l->plan, &block->join);
    block->head.in = plan_gather(l->plan, x);
    plan_end_drafts(l->plan, plan_project(l->plan, &block->head));
}
