#include "model/rope.h"

#include "base/log.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

static float first_set(float preferred, float other)
{
    return preferred != 0 ? preferred : other;
}

static rope_scaling scaling_of_file(loader *l)
{
    const char *name = load_text(l, "rope.scaling.type", "linear");
    if (strcmp(name, "yarn") == 0)
        return ROPE_YARN;
    if (strcmp(name, "linear") == 0)
        return ROPE_LINEAR;
    if (strcmp(name, "none") != 0 && strcmp(name, "longrope") != 0)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "RoPE scaling '%.40s' is not one of none, linear, yarn and longrope",
                  name);
    return l->options->rope.factor != 0 ? ROPE_LINEAR : ROPE_NONE;
}

/* The caller's options, with every zero filled from the file. */
static rope_options settle(loader *l)
{
    rope_options o = l->options->rope;
    if (o.scaling == ROPE_FROM_FILE)
        o.scaling = scaling_of_file(l);
    o.base = first_set(o.base, load_number(l, "rope.freq_base", 10000));
    o.factor = first_set(o.factor, load_number(l, "rope.scaling.factor", load_number(l, "rope.scale_linear", 1)));
    if (o.scaling == ROPE_NONE)
        o.factor = 1;
    if (!o.original_context)
        o.original_context = load_count_or(l, "rope.scaling.original_context_length", 0, MAX_CONTEXT);
    if (!o.original_context)
        o.original_context = load_count(l, "context_length", MAX_CONTEXT);
    o.yarn_attention_factor = first_set(o.yarn_attention_factor, 1);
    o.yarn_beta_fast = first_set(o.yarn_beta_fast, load_number(l, "rope.scaling.yarn_beta_fast", 32));
    o.yarn_beta_slow = first_set(o.yarn_beta_slow, load_number(l, "rope.scaling.yarn_beta_slow", 1));
    return o;
}

static float yarn_log(const rope_options *o)
{
    return o->scaling == ROPE_YARN && o->factor > 1 ? logf(o->factor) : 0;
}

float rope_yarn_log(loader *l)
{
    rope_options o = settle(l);
    return yarn_log(&o);
}

/* The pair that makes this many turns within the original context. */
static double pair_with_turns(const rope_options *o, int pairs, double turns)
{
    return pairs * log(o->original_context / (turns * TURN)) / log(o->base);
}

/* How much of the scaling a pair takes. YaRN (Peng et al., 2023) spares the fast ones. */
static double scaled_share(const rope_options *o, const rope_style *style, int pairs, int pair)
{
    if (o->scaling != ROPE_YARN)
        return 1;
    double first = pair_with_turns(o, pairs, o->yarn_beta_fast), last = pair_with_turns(o, pairs, o->yarn_beta_slow);
    first = fmax(style->smooth_ramp ? first : floor(first), 0);
    last = fmin(style->smooth_ramp ? last : ceil(last), 2 * pairs - 1);
    return fmin(fmax((pair - first) / fmax(last - first, 0.001), 0), 1);
}

static const weight *frequency_table(loader *l, const rope_options *o, const rope_style *style, const weight *divisors)
{
    int pairs = style->size / 2;
    if (style->size < 2 || style->size % 2)
        plan_fail(l->plan, HEARTH_INVALID, "RoPE cannot turn %d values of a head, since it turns pairs", style->size);
    weight shape = {.name = "RoPE frequencies", .type = QUANT_F32, .inputs = pairs, .outputs = 1, .matrices = 1};
    void *data;
    const weight *table = loader_new_weight(l, &shape, &data);
    for (int pair = 0; data && pair < pairs; pair++) {
        double share = scaled_share(o, style, pairs, pair);
        double frequency = pow(o->base, -(double)pair / pairs) * (1 - share + share / o->factor);
        if (divisors)
            frequency /= ((const float *)divisors->data)[pair];
        if (!(frequency >= 0 && frequency <= 1e6)) {
            plan_fail(l->plan, HEARTH_INVALID, "RoPE's base and factors give a frequency of %g", frequency);
            return NULL;
        }
        ((float *)data)[pair] = frequency < 1e-25 ? 0 : (float)frequency; /* files stop a pair by dividing by 1e30 */
    }
    return table;
}

/* Llama 3 and Gemma 4 divide each frequency by a stored factor. Long RoPE stores two sets, and the length of the
 * context chooses, since cached keys cannot change sets on the way. */
static const weight *load_divisors(loader *l, const rope_options *o, int pairs)
{
    if (!loader_has(l, "rope_factors_long.weight"))
        return load_optional_floats(l, "rope_freqs.weight", pairs, 1);
    int context = l->options->context ? l->options->context : l->model->trained_context;
    const weight *long_set = load_floats(l, "rope_factors_long.weight", pairs, 1);
    const weight *short_set = load_floats(l, "rope_factors_short.weight", pairs, 1);
    return context > o->original_context ? long_set : short_set;
}

static float magnitude(loader *l, const rope_options *o, const rope_style *style)
{
    float yarn = (1 + 0.1f * yarn_log(o)) / (1 + style->damping * yarn_log(o));
    return yarn * o->yarn_attention_factor * load_number(l, "rope.scaling.attn_factor", 1);
}

static void report_idle_options(const rope_options *asked, const rope_options *o)
{
    if (o->scaling != ROPE_YARN && (asked->yarn_beta_fast != 0 || asked->yarn_beta_slow != 0))
        log_line(LOG_NOTICE, "YaRN's betas have no effect without --rope-scaling yarn");
    if (o->scaling == ROPE_NONE && asked->factor != 0)
        log_line(LOG_NOTICE, "a RoPE scale has no effect with --rope-scaling none");
}

/* A file says "neox" if the lines of its queries and keys were left in the checkpoint's order. */
static bool pairs_are_adjacent(loader *l, const rope_style *style)
{
    const char *named = load_text(l, "rope.style", NULL);
    if (named && strcmp(named, "neox") != 0)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "the RoPE style '%.40s' is not supported", named);
    if (named && style->adjacent && l->options->adapter_count)
        plan_fail(l->plan, HEARTH_UNSUPPORTED,
                  "adapters do not fit this file, whose queries and keys are in another order");
    return style->adjacent && !named;
}

rope rope_load(loader *l, const rope_style *style)
{
    rope_options o = settle(l);
    o.base = first_set(style->base, o.base);
    if (!l->options->shapes_only)
        report_idle_options(&l->options->rope, &o);
    if (l->options->rope.factor != 0) {
        double longer = fmin((double)o.original_context * o.factor, MAX_CONTEXT);
        l->model->trained_context = (int)fmax(l->model->trained_context, longer);
    }
    rope_style sized = *style;
    sized.smooth_ramp = !load_flag(l, "rope.scaling.yarn_truncate", !style->smooth_ramp);
    sized.size = load_count_or(l, "rope.dimension_count", style->size, MAX_HEAD_SIZE);
    return (rope){.frequencies = frequency_table(l, &o, &sized, load_divisors(l, &o, sized.size / 2)),
                  .adjacent = pairs_are_adjacent(l, style),
                  .magnitude = magnitude(l, &o, style)};
}

rope rope_load_unscaled(loader *l, const rope_style *style)
{
    rope_options o = {.scaling = ROPE_NONE, .base = settle(l).base, .factor = 1};
    return (rope){.frequencies = frequency_table(l, &o, style, NULL), .adjacent = pairs_are_adjacent(l, style)};
}

rope rope_make_plain(loader *l, int size, float base)
{
    rope_options o = {.scaling = ROPE_NONE, .base = base, .factor = 1};
    return (rope){.frequencies = frequency_table(l, &o, &(rope_style){.size = size}, NULL)};
}

rope rope_load_windowed(loader *l, int size)
{
    float base = load_number(l, "rope.freq_base_swa", 10000);
    return rope_make_plain(l, load_count_or(l, "rope.dimension_count_swa", size, MAX_HEAD_SIZE), base);
}

const weight *rope_load_axes(loader *l, const rope *r)
{
    enum { AXES = 3, STORED_SECTIONS = 4 };
    const int64_t *sections = load_list(l, "rope.dimension_sections", STORED_SECTIONS, MAX_HEAD_SIZE);
    if (!sections)
        return NULL;
    weight shape = *r->frequencies;
    shape.name = "RoPE axes";
    void *data;
    const weight *axes = loader_new_weight(l, &shape, &data);
    for (int pair = 0; data && pair < shape.inputs; pair++)
        ((float *)data)[pair] = pair / AXES < sections[pair % AXES] ? (float)(pair % AXES) : 0;
    return axes;
}

void rope_report_unused(loader *l)
{
    const rope_options *o = &l->options->rope;
    bool is_asked = o->scaling != ROPE_FROM_FILE || o->base != 0 || o->factor != 0 || o->original_context ||
                    o->yarn_attention_factor != 0 || o->yarn_beta_fast != 0 || o->yarn_beta_slow != 0;
    if (is_asked && !l->options->shapes_only)
        log_line(LOG_NOTICE, "RoPE's settings have no effect, since a %s model has none", l->model->architecture);
}
