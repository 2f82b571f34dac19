/* delta and short_conv. */
#include "backend/selftest/scripts.h"

typedef struct delta_form {
    const char *name;
    script script;
    int heads, key_heads, key_size, value_size, taps;
    float alpha_deviation; /* of alpha and beta; 1 if 0 */
    bool by_line, sigmoid_gate, no_bias;
    float decay_floor;
} delta_form;

#define KDA .by_line = true, .sigmoid_gate = true, .decay_floor = -5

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
    {"sigmoid-gate", HISTORY, 2, 1, 32, 32, 4, .sigmoid_gate = true},
    {"floor-without-bias", LENGTHS, 2, 1, 32, 32, 4, .decay_floor = -0.5f, .no_bias = true},
    {"by-line/size=40x24", HISTORY, 4, 2, 40, 24, 4, .by_line = true, .no_bias = true},
    {"kda/size=128", HISTORY, 2, 2, 128, 128, 4, KDA},
    {"kda", DRAFTS, 2, 2, 32, 32, 4, KDA},
    {"kda", STALE, 2, 2, 32, 32, 4, KDA},
    {"kda", HANDED, 2, 2, 32, 64, 4, KDA},
    {"kda", EXACT, 2, 2, 32, 32, 4, KDA},
    {"kda/large-alpha", LENGTHS, 2, 2, 32, 32, 4, .alpha_deviation = 50, KDA},
};

static void delta_case(suite *s, const delta_form *f)
{
    trial *t = trial_begin(s, "%sdelta/%s/%s", script_prefix(f->script), f->name, script_name(f->script));
    if (!t)
        return;
    plan_builder *b = t->builder;
    int width = f->heads * f->value_size, channels = 2 * f->key_heads * f->key_size + width;
    value both = trial_input(t, channels + width, 1);
    int decays = f->by_line ? f->heads * f->key_size : f->heads;
    value rates = trial_input(t, decays + f->heads + 1, f->alpha_deviation != 0 ? f->alpha_deviation : 1);
    delta_step args = {
        .qkv = plan_slice(b, both, 0, channels),
        .gate = plan_slice(b, both, channels, width),
        .alpha = plan_slice(b, rates, 1, decays),
        .beta = plan_slice(b, rates, 1 + decays, f->heads),
        .key_heads = f->key_heads,
        .decay_floor = f->decay_floor,
        .sigmoid_gate = f->sigmoid_gate,
        .ring = plan_cache(b, &(cache){CACHE_RING, .channels = channels, .taps = f->taps}),
        .state = plan_cache(b, &(cache){CACHE_MATRIX, f->heads, f->key_size, f->value_size}),
    };
    args.taps = trial_floats(t, f->taps, channels, -1, 1);
    bool has_floor = f->decay_floor != 0; /* then most lines decay slowly only if alpha is well below 0 */
    args.decay = trial_floats(t, f->heads, 1, has_floor ? -2 : -0.2f, has_floor ? -1 : -0.002f);
    if (!f->no_bias)
        args.alpha_bias = has_floor ? trial_floats(t, decays, 1, -5, 0) : trial_bias(t, decays);
    args.norm = trial_norm(t, f->value_size);
    add_script(t, f->script);
    trial_end(t, plan_delta(b, &args));
}

static void short_conv_case(suite *s, script kind, int channels, int taps)
{
    trial *t = trial_begin(s, "%sshort_conv/%d/taps=%d/%s", script_prefix(kind), channels, taps, script_name(kind));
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
