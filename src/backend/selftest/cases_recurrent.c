/* delta and short_conv. */
#include "backend/selftest/trial.h"

typedef enum script { HISTORY, LENGTHS, PROMPT, DRAFTS, CROWD, STALE, HANDED, EXACT } script;

static const char *const script_names[] = {"history", "lengths",   "prompt", "drafts",
                                           "crowd",   "stale-nan", "stored", "drafts"};

/* Takes back each number of rows that can be. */
static void add_drafts(trial *t)
{
    trial_turn(t, &(turn){{{0, 4, .tentative = 4, .rejected = 4}}});
    for (int rejected = 0; rejected <= MAX_TENTATIVE; rejected++) {
        int count = MIN(rejected + 1 + rejected % 3, MAX_TENTATIVE);
        trial_turn(t, &(turn){{{0, count, .tentative = count, .rejected = rejected}}});
    }
    trial_turn(t, &(turn){{{0, 70, .tentative = MAX_TENTATIVE, .rejected = MAX_TENTATIVE}}});
    trial_turn(t, &(turn){{{0, 2, .tentative = 2}}});
    trial_rows(t, 40);
}

static void add_script(trial *t, script kind)
{
    static const int lengths[] = {1, 2, 3, 8, 9, 16, 17, 70, 1};
    switch (kind) {
    case HISTORY:
        trial_history(t);
        break;
    case LENGTHS:
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            trial_rows(t, lengths[i]);
        break;
    case PROMPT:
        trial_rows(t, 301);
        trial_rows(t, 1);
        break;
    case DRAFTS:
        add_drafts(t);
        break;
    case CROWD:
        trial_crowd(t);
        break;
    case STALE:
        trial_turn(t, &(turn){{{0, 30, .tentative = 5}, {1, 30}}, .spoiled = true});
        trial_turn(t, &(turn){{{.count = 1, .restart = true}}});
        trial_turn(t, &(turn){{{0, 2}, {1, 40, .restart = true}}});
        break;
    case HANDED:
        trial_handovers(t);
        break;
    case EXACT:
        trial_exact_rows(t);
        break;
    }
}

typedef struct delta_form {
    const char *name;
    script script;
    int heads, key_heads, key_size, value_size, taps;
    float alpha_deviation; /* of alpha and beta; 1 if 0 */
} delta_form;

static const delta_form delta_forms[] = {
    {"size=128", HISTORY, 2, 1, 128, 128, 4},
    {"size=128", LENGTHS, 1, 1, 128, 128, 4},
    {"size=128", PROMPT, 1, 1, 128, 128, 4},
    {"size=128", EXACT, 2, 1, 128, 128, 4},
    {"size=64", HISTORY, 3, 3, 64, 64, 4},
    {"size=32", HISTORY, 6, 2, 32, 32, 4},
    {"size=32", DRAFTS, 4, 2, 32, 32, 4},
    {"size=32", CROWD, 2, 1, 32, 32, 4},
    {"size=32", STALE, 2, 1, 32, 32, 4},
    {"size=32", EXACT, 4, 2, 32, 32, 4},
    {"size=64x32", LENGTHS, 2, 1, 64, 32, 4},
    {"size=32x64", HISTORY, 2, 2, 32, 64, 4},
    {"size=32x64", HANDED, 2, 1, 32, 64, 4},
    {"size=128", HANDED, 2, 1, 128, 128, 4},
    {"taps=2", HISTORY, 2, 1, 32, 32, 2},
    {"taps=3", DRAFTS, 1, 1, 32, 32, 3},
    {"large-alpha", LENGTHS, 4, 2, 32, 32, 4, .alpha_deviation = 50},
};

static void delta_case(suite *s, const delta_form *f)
{
    trial *t = trial_begin(s, "%sdelta/%s/%s", f->script == EXACT ? "exact/" : "", f->name, script_names[f->script]);
    if (!t)
        return;
    plan_builder *b = t->builder;
    int width = f->heads * f->value_size, channels = 2 * f->key_heads * f->key_size + width;
    value both = trial_input(t, channels + width, 1);
    value rates = trial_input(t, 2 * f->heads + 1, f->alpha_deviation != 0 ? f->alpha_deviation : 1);
    delta_step args = {
        .qkv = plan_slice(b, both, 0, channels),
        .gate = plan_slice(b, both, channels, width),
        .alpha = plan_slice(b, rates, 1, f->heads),
        .beta = plan_slice(b, rates, 1 + f->heads, f->heads),
        .key_heads = f->key_heads,
        .ring = plan_cache(b, &(cache){CACHE_RING, .channels = channels, .taps = f->taps}),
        .state = plan_cache(b, &(cache){CACHE_MATRIX, f->heads, f->key_size, f->value_size}),
    };
    args.taps = trial_floats(t, f->taps, channels, -1, 1);
    args.decay = trial_floats(t, f->heads, 1, -0.2f, -0.002f);
    args.alpha_bias = trial_bias(t, f->heads);
    args.norm = trial_norm(t, f->value_size);
    add_script(t, f->script);
    trial_end(t, plan_delta(b, &args));
}

static void short_conv_case(suite *s, script kind, int channels, int taps)
{
    trial *t =
        trial_begin(s, "%sshort_conv/%d/taps=%d/%s", kind == EXACT ? "exact/" : "", channels, taps, script_names[kind]);
    if (!t)
        return;
    short_conv_step args = {.in = trial_slice(t, 32, 3 * channels, 1), .taps = trial_floats(t, taps, channels, -1, 1)};
    args.ring = plan_cache(t->builder, &(cache){CACHE_RING, .channels = channels, .taps = taps});
    add_script(t, kind);
    trial_end(t, plan_short_conv(t->builder, &args));
}

void cases_recurrent(suite *s)
{
    for (size_t i = 0; i < COUNT_OF(delta_forms); i++)
        delta_case(s, &delta_forms[i]);
    for (script kind = HISTORY; kind <= EXACT; kind++)
        short_conv_case(s, kind, 96, 3);
    short_conv_case(s, HISTORY, 576, 4);
    short_conv_case(s, HISTORY, 32, 1);
    short_conv_case(s, DRAFTS, 32, MAX_TAPS);
}
