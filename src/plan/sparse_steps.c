/* Checks and adds the steps that pool tokens into blocks, choose among the blocks and attend to those. */
#include "plan/draft.h"

static bool claim_blocks(plan_builder *b, const cache *c, bool writes)
{
    return claim_cache(b, c, CACHE_PAGED, writes) && check_that(b, c->stride > 0, "its cache holds no blocks");
}

static bool check_gate(plan_builder *b, const compress_step *c)
{
    if (!c->gate.id)
        return check_that(b, !c->gate_bias, "it has no gate");
    return check_width(b, "the gate", c->gate, c->in.width) &&
           (!c->gate_bias || check_floats(b, "the gate's bias", c->gate_bias, c->in.width, c->cache->stride));
}

value plan_compress(plan_builder *b, const compress_step *args)
{
    step s = {.kind = STEP_COMPRESS, .compress = *args};
    compress_step *c = &s.compress;
    if (!draft_begin(b, "compress") || !claim_cache(b, c->ring, CACHE_RING, true) || !claim_blocks(b, c->cache, true))
        return (value){0};
    int size = c->cache->key_size, halves = c->in.width > size ? 2 : 1, width = halves * size;
    bool valid =
        check_width(b, "the input", c->in, width) && check_gate(b, c) &&
        check_that(b, c->ring->channels == (c->gate.id ? 2 : 1) * width && c->ring->taps == halves * c->cache->stride,
                   "its ring has the wrong shape") &&
        check_norm(b, c->in_norm, width, GAIN_EQUALS) && check_optional_vector(b, "the bias", c->in_bias, width) &&
        check_that(b, !c->in_bias || c->in_norm.epsilon != 0, "only a norm takes a bias") &&
        check_norm(b, c->norm, size, GAIN_EQUALS) && check_rope(b, &c->rope, size);
    return valid ? draft_add_step(b, &s, 1) : (value){0};
}

value plan_select(plan_builder *b, const select_step *args)
{
    step s = {.kind = STEP_SELECT, .select = *args};
    select_step *c = &s.select;
    if (!draft_begin(b, "select") || !claim_blocks(b, c->cache, false) || !check_value(b, "the query", c->q))
        return (value){0};
    int size = c->cache->key_size, heads = DIVIDE_UP(c->q.width, size);
    bool valid = check_range(b, "the number of heads", heads, 1, MAX_HEADS) &&
                 check_width(b, "the query", c->q, (int64_t)heads * size) &&
                 (!c->shares.id || check_width(b, "the heads' shares", c->shares, heads)) &&
                 check_range(b, "the number of blocks to keep", c->count, 1, MAX_SELECTED) &&
                 check_norm(b, c->q_norm, size, GAIN_EQUALS) && check_rope(b, &c->rope, size);
    return valid ? draft_add_step(b, &s, c->count) : (value){0};
}

/* Kernels use the numbers as they are, so they must come straight from a select step. */
static bool check_chosen(plan_builder *b, sparse_attend_step *a)
{
    a->stride = 0;
    if (!a->chosen.id)
        return true;
    if (!check_value(b, "the choice", a->chosen))
        return false;
    const value_info *info = &b->values[a->chosen.id];
    if (!check_that(b, info->born >= 0 && b->steps[info->born].kind == STEP_SELECT && a->chosen.width == info->width,
                    "the choice is not the result of a select step"))
        return false;
    a->stride = b->steps[info->born].select.cache->stride;
    return a->summary ? check_that(b, a->stride == a->summary->stride, "the choice is among other blocks")
                      : check_that(b, !a->attend.cache->window, "cells cannot be chosen in a window");
}

static bool check_summary(plan_builder *b, const cache *summary, const cache *c)
{
    return !summary || (claim_blocks(b, summary, false) &&
                        check_that(b,
                                   c->heads == 1 && c->value_in_key && summary->key_size == c->key_size &&
                                       summary->value_size == c->value_size,
                                   "its two caches have different cells"));
}

static bool check_turning_back(plan_builder *b, const attend_step *a)
{
    const rope *r = &a->rope;
    return check_that(
        b, r->frequencies && r->magnitude == 1 && r->offset + 2 * r->frequencies->inputs <= a->cache->value_size,
        "its output cannot be turned back");
}

value plan_sparse_attend(plan_builder *b, const sparse_attend_step *args)
{
    step s = {.kind = STEP_SPARSE_ATTEND, .sparse_attend = *args};
    sparse_attend_step *sparse = &s.sparse_attend;
    attend_step *a = &sparse->attend;
    bool valid = draft_begin(b, "sparse_attend") &&
                 check_that(b, !args->attend.sees_ahead && !args->attend.rope_axes, "it takes no images") &&
                 check_value(b, "the query", a->q) && check_attention(b, a) &&
                 check_summary(b, sparse->summary, a->cache) && check_chosen(b, sparse) &&
                 (!sparse->turns_back || check_turning_back(b, a));
    return valid ? draft_add_step(b, &s, (int64_t)a->heads * a->cache->value_size) : (value){0};
}
