/* Checks and adds caches, and the steps that use them. */
#include "plan/draft.h"

#include <math.h>
#include <string.h>

static bool check_cache_type(plan_builder *b, const char *side, quant_type type, int size)
{
    const quant_info *info = quant_describe(type);
    if (type != QUANT_F32 && type != QUANT_F16 && type != QUANT_BF16 && type != QUANT_Q8_0 && type != QUANT_Q4_0) {
        plan_fail(b, HEARTH_UNSUPPORTED, "a %s cache cannot be %s: use f32, f16, bf16, q8_0 or q4_0", side,
                  info ? info->name : "of an unknown type");
        return false;
    }
    if (size % info->block_values) {
        plan_fail(b, HEARTH_UNSUPPORTED, "a %s cache of %s needs a head size that is a multiple of %d, not %d: use f16",
                  side, info->name, info->block_values, size);
        return false;
    }
    return true;
}

static bool check_heads(plan_builder *b, const cache *c)
{
    return check_range(b, "the number of heads", c->heads, 1, MAX_HEADS) &&
           check_range(b, "the size of a key", c->key_size, 1, MAX_HEAD_SIZE) &&
           check_range(b, "the size of a value", c->value_size, 1, c->value_in_key ? c->key_size : MAX_HEAD_SIZE);
}

static bool choose_pool(plan_builder *b, cache *c)
{
    plan *p = &b->plan;
    for (c->pool = 0; c->pool < p->pool_count; c->pool++)
        if (p->pool_windows[c->pool] == c->window)
            return true;
    if (!check_range(b, "the number of different windows", p->pool_count + 1, 1, MAX_POOLS))
        return false;
    p->pool_windows[p->pool_count++] = c->window;
    return true;
}

static bool check_stride(plan_builder *b, const cache *c)
{
    return !c->stride ||
           (check_range(b, "the tokens in a block", c->stride, 2, MAX_RING_TAPS) &&
            check_that(b, !(c->stride & (c->stride - 1)), "blocks of %d tokens are no power of two", c->stride) &&
            check_that(b, c->heads == 1 && c->value_in_key && !c->window, "blocks have one key and no window"));
}

static bool check_description(plan_builder *b, cache *c)
{
    c->pool = 0;
    switch (c->kind) {
    case CACHE_PAGED:
        if (c->value_in_key)
            c->value_type = c->key_type;
        return check_heads(b, c) && check_cache_type(b, "key", c->key_type, c->key_size) &&
               check_cache_type(b, "value", c->value_type, c->value_size) &&
               check_range(b, "the window", c->window, 0, MAX_WINDOW) && check_stride(b, c) && choose_pool(b, c);
    case CACHE_RING:
        return check_range(b, "the number of channels", c->channels, 1, MAX_WIDTH) &&
               check_range(b, "the length of the ring", c->taps, 1, MAX_RING_TAPS);
    case CACHE_MATRIX:
        return check_heads(b, c);
    }
    return check_that(b, false, "its kind is unknown");
}

const cache *plan_cache(plan_builder *b, const cache *description)
{
    static const cache none; /* the caller may read it before checking for failure */
    cache checked = *description;
    if (!draft_begin(b, "cache") || !check_description(b, &checked))
        return &none;
    declared_cache *declared = arena_alloc(b->memory, 1, sizeof *declared);
    if (!declared) {
        plan_fail(b, HEARTH_NO_MEMORY, "out of memory");
        return &none;
    }
    *declared = (declared_cache){.cache = checked, .older = b->caches};
    b->caches = declared;
    return &declared->cache;
}

static declared_cache *find_declared(plan_builder *b, const cache *c, cache_kind kind)
{
    declared_cache *declared = b->caches;
    while (declared && &declared->cache != c)
        declared = declared->older;
    return check_that(b, declared && c->kind == kind, "it lacks a cache of the right kind") ? declared : NULL;
}

bool claim_cache(plan_builder *b, const cache *c, cache_kind kind, bool writes)
{
    declared_cache *declared = find_declared(b, c, kind);
    if (!declared)
        return false;
    bool in_order = declared->written != writes || (writes && c->rewritten && kind == CACHE_PAGED);
    declared->written = true;
    return check_that(b, in_order, "%s earlier step has written its cache", writes ? "an" : "no");
}

bool check_rope(plan_builder *b, rope *r, int head_size)
{
    if (!r->frequencies) {
        *r = (rope){.magnitude = 1};
        return true;
    }
    return check_floats(b, "RoPE's frequencies", r->frequencies, r->frequencies->inputs, 1) &&
           check_range(b, "the number of values that RoPE turns", 2 * (int64_t)r->frequencies->inputs, 2, head_size) &&
           check_range(b, "RoPE's offset", r->offset, 0, head_size - 2 * r->frequencies->inputs) &&
           check_scale(b, "RoPE's magnitude", &r->magnitude);
}

static bool check_stored(plan_builder *b, attend_step *a)
{
    const cache *c = a->cache;
    bool stores_values = a->k.id && !c->value_in_key;
    if (!a->k.id)
        a->k_norm = a->v_norm = (norm){0};
    else if (!check_width(b, "the key", a->k, (int64_t)c->heads * c->key_size) ||
             !check_norm(b, a->k_norm, c->key_size, GAIN_WITHIN))
        return false;
    if (!stores_values)
        return check_that(b, !a->v.id && !a->v_norm.epsilon && !a->v_norm.gain, "it has no use for a value");
    return check_width(b, "the value", a->v, (int64_t)c->heads * c->value_size) &&
           check_norm(b, a->v_norm, c->value_size, GAIN_WITHIN);
}

static bool check_queries(plan_builder *b, const attend_step *a)
{
    const cache *c = a->cache;
    if (a->k.id && !a->q.id && !a->heads)
        return check_that(b, !a->q_norm.gain && !a->sinks && !a->gated, "it has no queries");
    return check_range(b, "the number of query heads", a->heads, 1, MAX_HEADS) &&
           check_that(b, a->heads % c->heads == 0, "%d query heads cannot share %d key heads", a->heads, c->heads) &&
           check_width(b, "the query", a->q, (int64_t)a->heads * (c->key_size + (a->gated ? c->value_size : 0))) &&
           check_norm(b, a->q_norm, c->key_size, GAIN_WITHIN);
}

bool check_attention(plan_builder *b, attend_step *a)
{
    const cache *c = a->cache;
    return claim_cache(b, c, CACHE_PAGED, a->k.id != 0) && check_that(b, !c->stride, "its cache holds blocks") &&
           check_queries(b, a) && check_stored(b, a) && check_rope(b, &a->rope, c->key_size) &&
           check_scale(b, "the scale", &a->scale) && check_optional_vector(b, "the sinks", a->sinks, a->heads);
}

static bool check_axes(plan_builder *b, const attend_step *a)
{
    const weight *axes = a->rope_axes;
    if (!axes)
        return true;
    if (!check_that(b, a->rope.frequencies, "it has axes, but no RoPE") ||
        !check_floats(b, "RoPE's axes", axes, a->rope.frequencies->inputs, 1))
        return false;
    bool known = true;
    for (size_t m = 0; axes->data && m < (size_t)axes->inputs; m++) {
        float axis;
        memcpy(&axis, (const char *)axes->data + m * sizeof axis, sizeof axis);
        known &= axis == 0 || axis == 1 || axis == 2;
    }
    return check_that(b, known, "tensor %s names an axis other than 0, 1 and 2", axes->name);
}

value plan_attend(plan_builder *b, const attend_step *args)
{
    step s = {.kind = STEP_ATTEND, .attend = *args};
    bool valid = draft_begin(b, "attend") && check_attention(b, &s.attend) && check_axes(b, args);
    return valid ? draft_add_step(b, &s, MAX((int64_t)args->heads * args->cache->value_size, 1)) : (value){0};
}

static bool check_convolution(plan_builder *b, const weight *taps, const cache *ring)
{
    return check_range(b, "the length of the convolution", ring->taps, 1, MAX_TAPS) &&
           check_floats(b, "the convolution", taps, ring->taps, ring->channels);
}

value plan_delta(plan_builder *b, const delta_step *args)
{
    step s = {.kind = STEP_DELTA, .delta = *args};
    const delta_step *d = args;
    if (!draft_begin(b, "delta") || !claim_cache(b, d->ring, CACHE_RING, true) ||
        !claim_cache(b, d->state, CACHE_MATRIX, true) ||
        !check_range(b, "the number of key heads", d->key_heads, 1, d->state->heads))
        return (value){0};
    int heads = d->state->heads;
    int width = heads * d->state->value_size;
    int channels = 2 * d->key_heads * d->state->key_size + width;
    int decays = d->alpha.width > heads ? heads * d->state->key_size : heads;
    bool valid =
        check_that(b, isfinite(d->decay_floor) && d->decay_floor <= 0, "the decay's floor is %g, but must be below 0",
                   d->decay_floor) &&
        check_that(b, heads % d->key_heads == 0, "%d value heads cannot share %d key heads", heads, d->key_heads) &&
        check_width(b, "the query, key and value", d->qkv, channels) &&
        check_width(b, "the convolution's input", d->qkv, d->ring->channels) &&
        check_width(b, "the gate", d->gate, width) && check_width(b, "alpha", d->alpha, decays) &&
        check_width(b, "beta", d->beta, heads) && check_convolution(b, d->taps, d->ring) &&
        check_floats(b, "the decay", d->decay, heads, 1) &&
        check_optional_vector(b, "alpha's bias", d->alpha_bias, decays) &&
        check_norm(b, d->norm, d->state->value_size, GAIN_EQUALS);
    return valid ? draft_add_step(b, &s, width) : (value){0};
}

value plan_short_conv(plan_builder *b, const short_conv_step *args)
{
    step s = {.kind = STEP_SHORT_CONV, .short_conv = *args};
    const cache *ring = args->ring;
    bool valid = draft_begin(b, "short_conv") && claim_cache(b, ring, CACHE_RING, true) &&
                 check_width(b, "the input", args->in, 3 * (int64_t)ring->channels) &&
                 check_convolution(b, args->taps, ring);
    return valid ? draft_add_step(b, &s, ring->channels) : (value){0};
}

static bool check_kept(plan_builder *b, join_step *j)
{
    if (!j->state.id) {
        j->state_norms[0] = j->state_norms[1] = (norm){0};
        return find_declared(b, j->ring, CACHE_RING) &&
               check_that(b, b->first_draft_step > 0, "only a draft step can do without a state");
    }
    return claim_cache(b, j->ring, CACHE_RING, true) && check_width(b, "the state", j->state, j->ring->channels) &&
           check_norm(b, j->state_norms[0], j->state.width, GAIN_EQUALS) &&
           check_norm(b, j->state_norms[1], j->state.width, GAIN_EQUALS);
}

value plan_join(plan_builder *b, const join_step *args)
{
    step s = {.kind = STEP_JOIN, .join = *args};
    join_step *j = &s.join;
    bool valid = draft_begin(b, "join") && check_kept(b, j) && check_range(b, "the ring's taps", j->ring->taps, 2, 2) &&
                 check_width(b, "the input", j->in, j->ring->channels) &&
                 check_norm(b, j->norm, j->in.width, GAIN_EQUALS);
    return valid ? draft_add_step(b, &s, 2 * (int64_t)j->in.width) : (value){0};
}
