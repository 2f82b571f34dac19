/* compress, select and sparse_attend. What the first stores shows only in the results of the other two. */
#include "backend/selftest/scripts.h"

#include <math.h>

/* How models pool their blocks. All but the first have a gate; all but the last, a norm and RoPE after the pool. */
typedef enum pooling_way { MEANS, OVERLAPPING, GATED, NORMED } pooling_way;

typedef struct blocks_form {
    int stride; /* 0 for no such cache */
    pooling_way way;
    int size; /* of the indexer's keys. A summary has that of the attention */
} blocks_form;

typedef struct sparse_form {
    const char *name;
    script script;
    int depth; /* about so many tokens come first. Past two pages they repeat those, so their blocks tie */

    blocks_form index;
    int raters, kept; /* select's heads and count */
    bool shares;

    int heads, cache_heads, size; /* without heads, the case ends with select */
    int latent;                   /* 0, or the size of a value in its key */
    int window;
    blocks_form summary;
    bool gated, sinks, turns_back;
} sparse_form;

#define FEW_RATERS .index = {4, MEANS, 32}, .raters = 4, .kept = 5
#define SIGNED_RATERS .index = {4, OVERLAPPING, 32}, .raters = 6, .kept = 5, .shares = true
#define WINDOWED .cache_heads = 1, .size = 64, .latent = 64, .window = 20, .sinks = true, .turns_back = true

static const sparse_form plain_forms[] = {
    {"one-head/size=40", LENGTHS, .index = {2, GATED, 40}, 1, 3},
    {"one-head/size=48", LENGTHS, .index = {2, GATED, 48}, 1, 3},
    {"many-heads", LENGTHS, .index = {4, NORMED, 64}, 30, 7, true},
    {"signed", STALE, SIGNED_RATERS},
    {"signed", EXACT, 57, SIGNED_RATERS},
    {"crowd", CROWD, .index = {2, MEANS, 32}, 4, 1},
    {"deep", CROWD, 2560, .index = {4, MEANS, 32}, 3, 50, true},

    {"tokens/gated", HISTORY, FEW_RATERS, .heads = 6, 2, 64, .gated = true},
    {"tokens/size=48", HANDED, FEW_RATERS, .heads = 20, 1, 48},
    {"tokens/latent", HISTORY, .index = {8, NORMED, 32}, 2, 2, true, 36, 1, 64, .latent = 32},
    {"tokens/size=256", LENGTHS, .index = {4, MEANS, 128}, 4, 20, .heads = 3, 1, 256, .gated = true},
    {"tokens/size=512", LENGTHS, FEW_RATERS, .heads = 17, 1, 512, .latent = 512},
    {"tokens", STALE, FEW_RATERS, .heads = 2, 1, 32},
    {"tokens/deep", CROWD, 1280, .index = {4, MEANS, 32}, 2, 140, .heads = 4, 2, 32},
    {"tokens/deep", EXACT, 640, .index = {4, MEANS, 32}, 2, 40, .heads = 33, 1, 32},
    {"window", HISTORY, .heads = 72, WINDOWED},
    {"summary/overlapping", DRAFTS, .heads = 2, WINDOWED, .summary = {4, OVERLAPPING}},
    {"summary/overlapping", CROWD, .heads = 2, WINDOWED, .summary = {2, OVERLAPPING}},
    {"summary/normed", HISTORY, .heads = 2, WINDOWED, .summary = {4, NORMED}},
    {"summary/means", HANDED, .heads = 2, 1, 40, 24, .summary = {16, MEANS}},
    {"summary/means/size=48", HANDED, .heads = 2, 1, 48, 32, .summary = {16, MEANS}},
    {"summary/stride=128", PROMPT, .heads = 2, WINDOWED, .summary = {128, GATED}},
    {"summary/stride=128", DRAFTS, 110, .heads = 2, WINDOWED, .summary = {128, GATED}},
    {"summary/deep", LENGTHS, 1280, .heads = 2, WINDOWED, .summary = {4, GATED}},
    {"summary/chosen", HANDED, SIGNED_RATERS, .heads = 32, WINDOWED, .summary = {4, OVERLAPPING}},
    {"summary/chosen", EXACT, 57, SIGNED_RATERS, .heads = 4, WINDOWED, .summary = {4, OVERLAPPING}},
};

/* These run with each type of cache. The summary and the values have the next. */
static const sparse_form typed_forms[] = {
    {"tokens", HISTORY, FEW_RATERS, .heads = 4, 2, 32},
    {"summary", HISTORY, .heads = 2, WINDOWED, .summary = {4, OVERLAPPING}},
};

/* On the last values of a key. */
static rope make_rope(trial *t, int size, bool adjacent)
{
    return (rope){trial_rope(t, 8).frequencies, size - 16, adjacent};
}

static const cache *add_compress(trial *t, blocks_form f, quant_type type, int size, int value_size)
{
    plan_builder *b = t->builder;
    int halves = f.way == OVERLAPPING ? 2 : 1, width = halves * size;
    value both = trial_input(t, 2 * width + 1, 1);
    compress_step args = {.in = plan_slice(b, both, width + 1, width)};
    if (f.way != MEANS) {
        args.gate = plan_slice(b, both, 0, width);
        args.gate_bias = trial_floats(t, width, f.stride, -1, 1);
    }
    if (f.way == NORMED) {
        args.in_norm = trial_norm(t, width);
        args.in_bias = trial_bias(t, width);
    } else {
        args.norm = trial_norm(t, size);
        args.rope = make_rope(t, size, f.way != MEANS);
    }
    int channels = args.gate.id ? 2 * width : width;
    args.ring = plan_cache(b, &(cache){CACHE_RING, .channels = channels, .taps = halves * f.stride});
    args.cache =
        plan_cache(b, &(cache){CACHE_PAGED, 1, size, value_size, type, .value_in_key = true, .stride = f.stride});
    plan_compress(b, &args);
    return args.cache;
}

static value add_select(trial *t, const sparse_form *f, quant_type type)
{
    int size = f->index.size, width = f->raters * size;
    value both = trial_input(t, width + f->raters, 1);
    select_step args = {.q = plan_slice(t->builder, both, f->raters, width), .count = f->kept};
    if (f->shares)
        args.shares = plan_slice(t->builder, both, 0, f->raters);
    if (f->index.way == MEANS)
        args.q_norm = trial_norm(t, size);
    if (f->index.way != NORMED)
        args.rope = make_rope(t, size, f->index.way != MEANS);
    args.cache = add_compress(t, f->index, type, size, size);
    return plan_select(t->builder, &args);
}

static value add_attention(trial *t, const sparse_form *f, value chosen, quant_type type, quant_type other_type)
{
    plan_builder *b = t->builder;
    int value_size = f->latent ? f->latent : f->size, k_width = f->cache_heads * f->size;
    int q_width = f->heads * (f->size + (f->gated ? value_size : 0));
    sparse_attend_step args = {.chosen = chosen, .turns_back = f->turns_back};
    if (f->summary.stride)
        args.summary = add_compress(t, f->summary, other_type, f->size, value_size);
    value qkv = trial_input(t, q_width + 2 * k_width, 1);
    attend_step *a = &args.attend;
    *a = (attend_step){plan_slice(b, qkv, 0, q_width), plan_slice(b, qkv, q_width, k_width), .heads = f->heads,
                       .gated = f->gated, .scale = 1.2f / sqrtf((float)f->size)};
    if (!f->latent)
        a->v = plan_slice(b, qkv, q_width + k_width, k_width);
    a->q_norm = trial_norm(t, -1);
    a->k_norm = trial_norm(t, f->size);
    a->rope = make_rope(t, f->size, f->turns_back);
    a->sinks = f->sinks ? trial_floats(t, f->heads, 1, -1, 3) : NULL;
    a->cache = plan_cache(b, &(cache){CACHE_PAGED, f->cache_heads, f->size, value_size, type, other_type,
                                      .value_in_key = f->latent != 0, .window = f->window});
    return plan_sparse_attend(b, &args);
}

/* For sequence 0. No block may reach back over the repeated pages. */
static void add_depth(trial *t, const sparse_form *f)
{
    trial_rows(t, MIN(f->depth, 2 * PAGE_CELLS));
    if (f->depth > 2 * PAGE_CELLS)
        trial_turn(t, &(turn){{{0, 19, .skip_pages = f->depth / PAGE_CELLS - 2}}});
}

static void sparse_case(suite *s, const sparse_form *f, quant_type type, quant_type other_type)
{
    trial *t = trial_begin(s, "%s%s/%s/%s/%s", script_prefix(f->script), f->heads ? "sparse_attend" : "select", f->name,
                           trial_type_name(type), script_name(f->script));
    if (!t)
        return;
    t->first_position = 1001;
    if (f->depth)
        add_depth(t, f);
    add_script(t, f->script);
    value chosen = f->kept ? add_select(t, f, type) : (value){0};
    if (chosen.id && f->heads)
        plan_output(t->builder, chosen);
    trial_end(t, f->heads ? add_attention(t, f, chosen, type, other_type) : chosen);
}

void cases_sparse(suite *s)
{
    static const quant_type types[] = {QUANT_F32, QUANT_F16, QUANT_BF16, QUANT_Q8_0, QUANT_Q4_0};
    for (size_t i = 0; i < COUNT_OF(plain_forms); i++)
        if ((plain_forms[i].size | plain_forms[i].index.size) % 16 == 0 || trial_takes_any_head(s))
            sparse_case(s, &plain_forms[i], QUANT_F16, QUANT_F16);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        for (size_t j = 0; j < COUNT_OF(typed_forms); j++)
            sparse_case(s, &typed_forms[j], types[i], types[(i + 1) % COUNT_OF(types)]);
}
