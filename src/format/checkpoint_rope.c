/* RoPE's settings. GGUF has keys for linear scaling and YaRN, and stores the other kinds as a divisor for each pair. */
#include "format/checkpoint_parts.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

typedef struct rope_config {
    const json_t *fields;
    double base;
    int pairs, original_context;
} rope_config;

static bool copy_divisors(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    memcpy(data, context, tensor->bytes);
    return true;
}

/* Adds a tensor, and returns its values for the caller to fill in; or NULL. */
static float *add_divisors(checkpoint *c, const char *name, int pairs)
{
    if (pairs < 1 || pairs > CHECKPOINT_MAX_PAIRS)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: RoPE cannot turn %d pairs in a head", pairs);
    float *values = c->failed ? NULL : checkpoint_alloc(c, (size_t)pairs, sizeof *values);
    source_tensor tensor = {.name = name, .type = QUANT_F32, .rank = 1, .shape = {pairs, 1, 1, 1}};
    checkpoint_put_tensor(c, &tensor, (tensor_origin){.make = copy_divisors, .context = values});
    return c->failed ? NULL : values;
}

/* Pairs that turn often in the original context stay, slow ones take the whole factor, and those between a part. */
static void add_llama3(checkpoint *c, const rope_config *r)
{
    double factor = config_number_in(c, r->fields, "factor", 8);
    double few = config_number_in(c, r->fields, "low_freq_factor", 1);
    double many = config_number_in(c, r->fields, "high_freq_factor", 4);
    float *divisors = add_divisors(c, "rope_freqs.weight", r->pairs);
    for (int pair = 0; divisors && pair < r->pairs; pair++) {
        double turns = r->original_context * pow(r->base, -(double)pair / r->pairs) / TURN;
        double kept = turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few);
        divisors[pair] = (float)(1 / (kept + (1 - kept) / factor));
    }
}

/* Gemma 4 turns only the first pairs of a whole head. */
static void add_proportional(checkpoint *c, const rope_config *r)
{
    double turned = floor(config_number_in(c, r->fields, "partial_rotary_factor", 1) * r->pairs);
    double factor = config_number_in(c, r->fields, "factor", 1);
    float *divisors = add_divisors(c, "rope_freqs.weight", r->pairs);
    for (int pair = 0; divisors && pair < r->pairs; pair++)
        divisors[pair] = pair < turned ? (float)factor : 1e30f;
}

static void add_listed(checkpoint *c, const rope_config *r, const char *field, const char *name)
{
    const json_t *list = config_field(r->fields, field);
    if (json_array_size(list) != (size_t)r->pairs)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: %s must list %d numbers", field, r->pairs);
    float *divisors = add_divisors(c, name, r->pairs);
    for (int pair = 0; divisors && pair < r->pairs; pair++)
        divisors[pair] = (float)json_number_value(json_array_get(list, (size_t)pair));
}

static void add_long(checkpoint *c, const rope_config *r)
{
    double longer = config_count(c, "max_position_embeddings") / (double)r->original_context;
    double factor = config_number_in(c, r->fields, "factor", longer);
    double usual = factor > 1 ? sqrt(1 + log(factor) / log(r->original_context)) : 1;
    checkpoint_set_number(c, "rope.scaling.attn_factor", config_number_in(c, r->fields, "attention_factor", usual));
    checkpoint_set_count(c, "rope.scaling.original_context_length", r->original_context);
    add_listed(c, r, "long_factor", "rope_factors_long.weight");
    add_listed(c, r, "short_factor", "rope_factors_short.weight");
}

static void add_yarn(checkpoint *c, const rope_config *r)
{
    static const key_rule keys[] = {
        {"beta_fast", "rope.scaling.yarn_beta_fast", KEY_F32},
        {"beta_slow", "rope.scaling.yarn_beta_slow", KEY_F32},
        {"truncate", "rope.scaling.yarn_truncate", KEY_BOOL},
        {0},
    };
    double longer = config_count(c, "max_position_embeddings") / (double)r->original_context;
    double factor = config_number_in(c, r->fields, "factor", longer);
    checkpoint_set_text(c, "rope.scaling.type", "yarn");
    checkpoint_set_number(c, "rope.scaling.factor", factor);
    checkpoint_set_count(c, "rope.scaling.original_context_length", r->original_context);
    checkpoint_copy_fields(c, r->fields, keys);

    /* Where the config asks for another magnitude than the keys so far imply, one more key makes up for it. */
    double growth = factor > 1 ? 0.1 * log(factor) : 0;
    double above = config_number_in(c, r->fields, "mscale", 0);
    double below = config_number_in(c, r->fields, "mscale_all_dim", 0);
    double usual = above > 0 && below > 0 ? (1 + above * growth) / (1 + below * growth) : 1 + growth;
    double implied = (1 + growth) / (1 + 10 * c->yarn_damping * growth);
    double ratio = config_number_in(c, r->fields, "attention_factor", usual) / implied;
    if (fabs(ratio - 1) > 1e-6)
        checkpoint_set_number(c, "rope.scaling.attn_factor", ratio);
}

static void add_scaling(checkpoint *c, const rope_config *r)
{
    const json_t *named = config_field(r->fields, config_field(r->fields, "rope_type") ? "rope_type" : "type");
    const char *type = json_is_string(named) ? json_string_value(named) : "default";
    if (strcmp(type, "linear") == 0) {
        checkpoint_set_text(c, "rope.scaling.type", "linear");
        checkpoint_set_number(c, "rope.scaling.factor", config_number_in(c, r->fields, "factor", 1));
    } else if (strcmp(type, "yarn") == 0) {
        add_yarn(c, r);
    } else if (strcmp(type, "llama3") == 0) {
        add_llama3(c, r);
    } else if (strcmp(type, "longrope") == 0 || strcmp(type, "su") == 0) {
        add_long(c, r);
    } else if (strcmp(type, "proportional") == 0) {
        add_proportional(c, r);
    } else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0) { /* which starts past the context */
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: RoPE of type '%.40s' is not supported", type);
    }
}

void checkpoint_add_rope(checkpoint *c)
{
    const char *original = "original_max_position_embeddings";
    rope_config r = {.fields = config_rope(c), .pairs = c->rope_size / 2};
    r.base = config_number_in(c, r.fields, "rope_theta", config_number_in(c, c->config, "rope_theta", 10000));
    r.original_context = config_count_in(c, r.fields, original, config_count(c, "max_position_embeddings"));
    r.original_context = MAX(config_count_in(c, c->config, original, r.original_context), 2);
    checkpoint_set_count(c, "rope.dimension_count", c->rope_size);
    checkpoint_set_number(c, "rope.freq_base", r.base);

    const json_t *local = config_field(config_field(c->config, "rope_parameters"), "sliding_attention");
    double local_base = config_number_in(c, c->config, "rope_local_base_freq", 0);
    local_base = config_number_in(c, local, "rope_theta", local_base);
    if (local_base > 0)
        checkpoint_set_number(c, "rope.freq_base_swa", local_base);
    if (config_field(local, "rope_type") && !config_is(local, "rope_type", "default"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: scaled RoPE in window layers is not supported");
    add_scaling(c, &r);
}
