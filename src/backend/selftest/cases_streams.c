/* merge, spread, lookup and inject. */
#include "backend/selftest/scripts.h"

typedef enum mixing { NO_MIX, FIRST_RUN, ALL_RUNS } mixing;

static stream_mix make_mix(trial *t, mixing kind, int streams, bool scaled, float deviation)
{
    if (kind == NO_MIX)
        return (stream_mix){0};
    int width = kind == ALL_RUNS ? streams * (streams + 2) : streams;
    stream_mix mix = {trial_slice(t, 3, width, deviation)};
    if (scaled) {
        mix.scales = trial_floats(t, kind == ALL_RUNS ? 3 : 1, 1, 0.4f, 1.6f);
        mix.biases = trial_bias(t, width);
        mix.epsilon = 0.02f; /* large enough to show */
    }
    return mix;
}

static void add_rows(trial *t, bool exact)
{
    if (exact)
        trial_exact_rows(t);
    else
        trial_each_regime(t);
}

typedef struct merge_form {
    const char *name;
    int streams, width;
    mixing mix;
    int rank; /* the inputs of the gates; 0 for none */
    quant_type type;
    bool exact;
} merge_form;

static const merge_form merge_forms[] = {
    {"mean", 4, 100},
    {"first-run", 3, 37, FIRST_RUN},
    {"all-runs", 4, 576, ALL_RUNS},
    {"all-runs", 4, 100, ALL_RUNS, .exact = true},
    {"gates/F16", 3, 75, .rank = 40, QUANT_F16},
    {"gates/F16", 3, 37, .rank = 32, QUANT_F16},
    {"gates/Q8_0", 4, 160, .rank = 320, QUANT_Q8_0},
    {"gates/IQ4_NL", 4, 72, .rank = 96, QUANT_IQ4_NL},
    {"gates/EXL3", 4, 160, .rank = 96, QUANT_EXL3_M3H},
    {"gates/Q8_0", 4, 72, .rank = 64, QUANT_Q8_0, true},
};

static void merge_case(suite *s, const merge_form *f)
{
    trial *t = trial_begin(s, "%smerge/%s/%dx%d", f->exact ? "exact/" : "", f->name, f->streams, f->width);
    if (!t)
        return;
    merge_step args = {trial_slice(t, 32, f->streams * f->width, 1), f->streams};
    args.mix = make_mix(t, f->mix, f->streams, true, 1);
    if (f->rank) {
        args.mix.logits = trial_slice(t, 5, f->rank, 2);
        args.gates = trial_matrix(t, f->type, f->rank, args.in.width);
    }
    add_rows(t, f->exact);
    trial_end(t, plan_merge(t->builder, &args));
}

typedef struct spread_form {
    const char *name;
    int streams, width;
    mixing mix;
    int rounds, gain; /* as for trial_norm, but 1 for all streams */
    bool no_streams, no_update, exact;
    bool merged;     /* the update is a merge of the streams, with the same mix */
    float deviation; /* of the logits; 1 if 0 */
} spread_form;

static const spread_form spread_forms[] = {
    {"copies", 4, 100, .gain = 1, .no_streams = true},
    {"side-by-side", 3, 37, .gain = -1, .no_update = true},
    {"sum", 2, 96},
    {"gated", 4, 160, FIRST_RUN, .gain = 1},
    {"sinkhorn", 4, 576, ALL_RUNS, 20},
    {"gated", 2, 1100, FIRST_RUN, .gain = 1},
    {"sinkhorn/merged", 4, 40, ALL_RUNS, 2, .merged = true},
    {"sinkhorn/one-round", 3, 37, ALL_RUNS, 1, .gain = 1},
    {"sinkhorn/large-logits", 4, 32, ALL_RUNS, 3, .deviation = 100},
    {"sinkhorn", 4, 100, ALL_RUNS, 20, .gain = 1, .exact = true},
};

static void spread_case(suite *s, const spread_form *f)
{
    trial *t = trial_begin(s, "%sspread/%s/%dx%d", f->exact ? "exact/" : "", f->name, f->streams, f->width);
    if (!t)
        return;
    spread_step args = {.streams = f->streams, .rounds = f->rounds};
    value all = trial_input(t, (f->streams + 1) * f->width, 1);
    for (int i = 0; !f->no_streams && i < f->streams; i++)
        args.in[i] = plan_slice(t->builder, all, (f->streams - i) * f->width, f->width);
    if (!f->no_update)
        args.update = plan_slice(t->builder, all, 0, f->width);
    args.mix = make_mix(t, f->mix, f->streams, f->mix == ALL_RUNS, f->deviation != 0 ? f->deviation : 1);
    if (f->merged)
        args.update = plan_merge(t->builder, &(merge_step){plan_slice(t->builder, all, f->width, f->streams * f->width),
                                                           f->streams, args.mix});
    args.norm = trial_norm(t, f->gain > 0 ? f->streams * f->width : f->gain);
    add_rows(t, f->exact);
    trial_end(t, plan_spread(t->builder, &args));
}

/* So few tokens that many n-grams have a boundary in them. */
static void lookup_case(suite *s, script kind, quant_type type, int longest)
{
    trial *t = trial_begin(s, "%slookup/%s/%d-grams/%s", script_prefix(kind), trial_type_name(type), longest,
                           script_name(kind));
    if (!t)
        return;
    static const int32_t firsts[] = {0, 31, 68, 109, 152, 199}, counts[] = {31, 37, 41, 43, 47, 53};
    lookup_step args = {.table = trial_matrix(t, type, 160, 252),
                        .heads = (int)COUNT_OF(firsts) / (longest - 1),
                        .boundary = 5,
                        .multipliers = {0x9e3779b97f4a7c15, 23703573157769, 0x7fffffffffffffe7, 8052911324071},
                        .firsts = firsts,
                        .counts = counts,
                        .ring = plan_cache(t->builder, &(cache){CACHE_RING, .channels = 1, .taps = longest})};
    t->vocabulary = 7;
    add_script(t, kind);
    trial_end(t, plan_lookup(t->builder, &args));
}

static void inject_case(suite *s, script kind, int streams, int width, int taps, int dilation)
{
    trial *t = trial_begin(s, "%sinject/%dx%d/taps=%dx%d/%s", script_prefix(kind), streams, width, taps, dilation,
                           script_name(kind));
    if (!t)
        return;
    int all = streams * width;
    value both = trial_input(t, all + width, 1);
    inject_step args = {.in = trial_slice(t, 32, all, 1),
                        .keys = plan_slice(t->builder, both, 0, all),
                        .update = plan_slice(t->builder, both, all, width),
                        .dilation = dilation};
    args.in_norm = trial_norm(t, all);
    args.key_norm = trial_norm(t, all);
    args.update_norm = trial_norm(t, all);
    args.taps = trial_floats(t, taps, all, -1, 1);
    args.ring = plan_cache(t->builder, &(cache){CACHE_RING, .channels = all, .taps = (taps - 1) * dilation + 1});
    add_script(t, kind);
    trial_end(t, plan_inject(t->builder, &args));
}

void cases_streams(suite *s)
{
    for (size_t i = 0; i < COUNT_OF(merge_forms); i++)
        if (merge_forms[i].rank % 32 == 0 || trial_takes_any_size(s))
            merge_case(s, &merge_forms[i]);
    for (size_t i = 0; i < COUNT_OF(spread_forms); i++)
        spread_case(s, &spread_forms[i]);
    lookup_case(s, HISTORY, QUANT_IQ4_NL, 3);
    lookup_case(s, DRAFTS, QUANT_F16, MAX_NGRAM);
    lookup_case(s, CROWD, QUANT_Q8_0, 2);
    lookup_case(s, HANDED, QUANT_F32, 3);
    inject_case(s, HISTORY, 4, 100, 4, 3);
    for (script kind = DRAFTS; kind <= EXACT; kind++)
        inject_case(s, kind, 2, 37, 4, 3);
    inject_case(s, LENGTHS, 1, 32, 1, 2);
}
