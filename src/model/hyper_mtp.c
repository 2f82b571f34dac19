#include "model/hyper_mtp.h"

#include <stdio.h>

/* Checkpoints have a matrix for each half, which llama.cpp's converter joins. */
static value mix(loader *l, value both)
{
    if (!loader_has(l, "nextn.e_proj.weight"))
        return layer_output(l, both, "nextn.eh_proj", 1, (value){0});
    int width = l->model->width;
    value of_token = layer_output(l, plan_slice(l->plan, both, 0, width), "nextn.e_proj", 1, (value){0});
    return layer_output(l, plan_slice(l->plan, both, width, width), "nextn.h_proj", 1, of_token);
}

static void mix_streams(loader *l, const hyper_mtp_block *block, hyper_streams *s)
{
    spread_step args = {.streams = s->count};
    for (int i = 0; i < s->count; i++)
        args.in[i] = mix(l, plan_join(l->plan, &block->joins[i]));
    s->all = plan_spread(l->plan, &args);
}

bool hyper_mtp_begin(loader *l, hyper_mtp_block *block, value embedding, hyper_streams *s)
{
    if (!l->options->mtp_file)
        return false;
    int width = l->model->width, vocabulary = l->model->vocabulary;
    *block = (hyper_mtp_block){.table = load_table(l, "token_embd.weight", width, vocabulary)};
    block->head = (project_step){.in = embedding, .norm = load_norm(l, "output_norm.weight", width)};
    project_add_matrix(l, &block->head, loader_has(l, "output.weight") ? "output" : "token_embd", vocabulary);

    l->in_mtp_block = true;
    for (int i = 0; i < s->count; i++) {
        join_step *join = &block->joins[i];
        *join = (join_step){embedding, hyper_stream(l, s, i), load_norm(l, "nextn.enorm.weight", width)};
        join->state_norms[1] = load_norm(l, "nextn.hnorm.weight", width);
        join->ring = plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = width, .taps = 2, .is_hint = true});
    }
    mix_streams(l, block, s);
    return true;
}

void hyper_mtp_begin_drafts(loader *l, hyper_mtp_block *block, hyper_streams *s)
{
    plan_begin_drafts(l->plan);
    value embedding = plan_embed(l->plan, &(embed_step){.table = block->table});
    for (int i = 0; i < s->count; i++) {
        block->joins[i].in = embedding;
        block->joins[i].state = (value){0};
    }
    mix_streams(l, block, s);
}

void hyper_mtp_finish(loader *l, hyper_mtp_block *block, const hyper_streams *s, const char *site)
{
    for (int i = 0; i < s->count; i++) {
        block->joins[i].state = hyper_stream(l, s, i);
        plan_join(l->plan, &block->joins[i]);
    }
    if (loader_has(l, "nextn.shared_head_norm.weight"))
        block->head.norm = load_norm(l, "nextn.shared_head_norm.weight", l->model->width);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s_fn.weight", site);
    l->in_mtp_block = loader_has(l, name);
    block->head.in = hyper_end(l, s, site);
    l->in_mtp_block = false;
    plan_end_drafts(l->plan, plan_project(l->plan, &block->head));
}
