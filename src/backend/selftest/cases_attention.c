/* attend. */
#include "backend/selftest/trial.h"

#include <math.h>

typedef enum script {
    SHORT,   /* one sequence, past a page's end */
    HISTORY, /* trial_history */
    LENGTHS, /* a run of each awkward length */
    PROMPT,  /* one long run */
    CROWD,   /* many sequences at once */
    DEEP,    /* thousands of cells, beside a short sequence */
    DEEPER,  /* tens of thousands */
    STALE,
    HANDED, /* over cells that hold NaN */
    EXACT,
    EXACT_DEEP,
} script;

/* Gains are lengths for trial_norm. */
typedef struct attend_form {
    const char *name;
    int heads, cache_heads, size;
    script script;
    int value_size; /* `size` if 0 */
    bool latent;
    int window;
    int pairs, rope_offset; /* 0 pairs turns the whole head, and -1 nothing */
    bool adjacent;
    float magnitude;
    int first_position;
    int q_gain, k_gain, v_gain;
    bool gated, sinks;
    bool shared; /* a second step reads the cache with queries of its own */
} attend_form;

static const attend_form plain_forms[] = {
    {"size=32", 4, 2, 32},
    {"size=64", 2, 2, 64},
    {"size=96", 2, 1, 96},
    {"size=128", 4, 1, 128},
    {"size=256", 2, 1, 256},
    {"size=512", 2, 1, 512},
    {"size=192+128", 2, 2, 192, .value_size = 128, .pairs = 32, .rope_offset = 128},
    {"group=3", 9, 3, 64},
    {"group=5", 5, 1, 32},
    {"group=6", 12, 2, 32},
    {"group=7", 7, 1, 64},
    {"group=8", 8, 1, 128},
    {"group=12", 12, 1, 32},
    {"group=16", 16, 1, 64},
    {"group=20", 40, 2, 32},
    {"latent/group=20", 20, 1, 576, .value_size = 512, .latent = true, .pairs = 32, .rope_offset = 512, .k_gain = 512},
    {"no-rope", 2, 1, 64, .pairs = -1},
    {"rope-adjacent", 2, 1, 64, .adjacent = true},
    {"rope-partial", 2, 1, 128, .pairs = 16},
    {"rope-partial-adjacent", 2, 1, 96, .pairs = 12, .rope_offset = 64, .adjacent = true, .magnitude = 1.2f},
    {"rope-magnitude", 2, 1, 64, .pairs = 24, .magnitude = 1.3f},
    {"rope-far", 2, 1, 64, .first_position = 1000003},
    {"norms", 4, 2, 64, .q_gain = 64, .k_gain = 64, .v_gain = 64},
    {"norms-without-gain", 4, 2, 64, .q_gain = -1, .k_gain = -1, .v_gain = -1},
    {"norms-of-leading-values", 2, 1, 96, .q_gain = 64, .k_gain = 32, .v_gain = 64},
    {"gated", 4, 2, 64, .gated = true, .q_gain = 64},
    {"sinks", 6, 2, 64, .sinks = true},
    {"sinks-window", 4, 1, 64, HISTORY, .sinks = true, .window = 8},
    {"window=1", 2, 1, 32, HISTORY, .window = 1},
    {"window=33", 2, 1, 64, HISTORY, .window = 33},
    {"window=64", 2, 1, 32, LENGTHS, .window = 64},
    {"window=100/prompt", 2, 1, 64, PROMPT, .window = 100},
    {"shared", 4, 2, 64, HISTORY, .shared = true, .q_gain = 64},
    {"shared-window", 2, 1, 64, HISTORY, .shared = true, .window = 20},
    {"lengths", 4, 2, 64, LENGTHS},
    {"prompt", 3, 1, 64, PROMPT},
    {"crowd", 4, 2, 32, CROWD},
    {"deep/sinks-gated", 4, 2, 32, DEEP, .sinks = true, .gated = true},
    {"deep/size=256", 2, 1, 256, DEEP},
    {"deep/window=1000", 2, 1, 64, DEEP, .window = 1000},
    {"deeper", 2, 1, 32, DEEPER},
    {"stored/size=48", 4, 2, 48, HANDED, .window = 40},
    {"stored/latent", 2, 1, 96, HANDED, .value_size = 64, .latent = true, .pairs = 16, .rope_offset = 64},
    {"stale-nan", 2, 1, 64, STALE},
    {"window=37", 4, 2, 64, EXACT, .window = 37, .sinks = true},
    {"deep/window=1000", 2, 1, 32, EXACT_DEEP, .window = 1000},
};

/* These run with each type of cache. */
static const attend_form typed_forms[] = {
    {"history", 4, 2, 64, HISTORY},
    {"size=128/norms", 2, 1, 128, .q_gain = 128, .k_gain = 128, .v_gain = -1},
    {"latent", 2, 1, 576, .value_size = 512, .latent = true, .pairs = 32, .rope_offset = 512, .adjacent = true},
    {"deep", 2, 1, 64, DEEP},
    {"stored", 4, 2, 64, HANDED},
    {"group=3", 6, 2, 64, EXACT, .q_gain = 64, .k_gain = 64, .gated = true},
    {"deep", 2, 1, 32, EXACT_DEEP},
};

/* Sequence 0 gets three pages of its own, repeats them up to `cells`, and then gets `rows` more. */
static void add_depth(trial *t, int cells, int rows)
{
    trial_rows(t, 3 * PAGE_CELLS);
    trial_turn(t, &(turn){{{0, rows, .skip_pages = cells / PAGE_CELLS - 3}}});
}

static void add_lengths(trial *t, const int *lengths)
{
    for (; *lengths; lengths++)
        trial_rows(t, *lengths);
}

static void add_script(trial *t, script kind)
{
    switch (kind) {
    case SHORT:
        add_lengths(t, (const int[]){1, 58, 9, 1, 0});
        break;
    case HISTORY:
        trial_history(t);
        break;
    case LENGTHS:
        add_lengths(t, (const int[]){1, 2, 3, 8, 9, 16, 17, 7, 1, 1, 70, 1, 0});
        break;
    case PROMPT:
        add_lengths(t, (const int[]){301, 1, 0});
        break;
    case CROWD:
        trial_crowd(t);
        break;
    case DEEP:
        add_depth(t, 3072, 19);
        add_lengths(t, (const int[]){1, 4, 0});
        trial_turn(t, &(turn){{{1, 2}, {0, 1}}});
        break;
    case DEEPER:
        add_depth(t, 40000, 2);
        trial_rows(t, 1);
        break;
    case STALE:
        trial_turn(t, &(turn){{{.count = 2 * PAGE_CELLS}}, .spoiled = true});
        trial_turn(t, &(turn){{{.count = 1, .restart = true}}});
        add_lengths(t, (const int[]){9, 60, 1, 0});
        break;
    case HANDED:
        trial_handovers(t);
        break;
    case EXACT:
        trial_rows(t, PAGE_CELLS - 7);
        trial_exact_rows(t);
        break;
    case EXACT_DEEP:
        add_depth(t, 2048 - PAGE_CELLS, PAGE_CELLS - 7);
        trial_exact_rows(t);
        break;
    }
}

static attend_step make_step(trial *t, const attend_form *f, const cache *c)
{
    attend_step args = {.heads = f->heads, .gated = f->gated, .scale = 1.2f / sqrtf((float)f->size)};
    args.cache = plan_cache(t->builder, c);
    int q_width = f->heads * (c->key_size + (f->gated ? c->value_size : 0));
    int k_width = c->heads * c->key_size, v_width = f->latent ? 0 : c->heads * c->value_size;
    value qkv = trial_input(t, q_width + k_width + v_width, 1);
    args.q = plan_slice(t->builder, qkv, 0, q_width);
    args.k = plan_slice(t->builder, qkv, q_width, k_width);
    if (v_width)
        args.v = plan_slice(t->builder, qkv, q_width + k_width, v_width);
    args.q_norm = trial_norm(t, f->q_gain);
    args.k_norm = trial_norm(t, f->k_gain);
    args.v_norm = trial_norm(t, f->v_gain);
    if (f->pairs >= 0) {
        const weight *frequencies = trial_rope(t, f->pairs ? f->pairs : f->size / 2).frequencies;
        args.rope = (rope){frequencies, f->rope_offset, f->adjacent, f->magnitude};
    }
    args.sinks = f->sinks ? trial_floats(t, f->heads, 1, -1, f->script == DEEP ? 10 : 5) : NULL;
    return args;
}

static void attend_case(suite *s, const attend_form *f, quant_type key_type, quant_type value_type)
{
    bool exact = f->script == EXACT || f->script == EXACT_DEEP, mixed = key_type != value_type;
    trial *t = trial_begin(s, "%sattend/%s%s%s/%s", exact ? "exact/" : "", trial_type_name(key_type), mixed ? "+" : "",
                           mixed ? trial_type_name(value_type) : "", f->name);
    if (!t)
        return;
    cache description = {.kind = CACHE_PAGED,
                         .heads = f->cache_heads,
                         .key_size = f->size,
                         .value_size = f->value_size ? f->value_size : f->size,
                         .key_type = key_type,
                         .value_type = value_type,
                         .value_in_key = f->latent,
                         .window = f->window};
    t->first_position = f->first_position;
    add_script(t, f->script);
    attend_step args = make_step(t, f, &description);
    value out = plan_attend(t->builder, &args);
    if (f->shared) {
        plan_output(t->builder, out);
        args.k = args.v = (value){0};
        args.heads *= 2;
        args.q = trial_input(t, 2 * args.q.width, 1);
        out = plan_attend(t->builder, &args);
    }
    trial_end(t, out);
}

void cases_attention(suite *s)
{
    static const quant_type types[] = {QUANT_F32, QUANT_F16, QUANT_BF16, QUANT_Q8_0, QUANT_Q4_0};
    for (size_t i = 0; i < COUNT_OF(plain_forms); i++)
        attend_case(s, &plain_forms[i], QUANT_F16, QUANT_F16);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        for (size_t j = 0; j < COUNT_OF(typed_forms); j++)
            attend_case(s, &typed_forms[j], types[i], types[i]);
        attend_case(s, &typed_forms[0], types[i], types[(i + 1) % COUNT_OF(types)]);
    }
    attend_case(s, &typed_forms[0], QUANT_Q8_0, QUANT_F16);
}
