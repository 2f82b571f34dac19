#include "engine/convert_mix.h"

#include "base/bytes.h"
#include "base/log.h"
#include "format/policy_keys.h"
#include "format/trellis_keys.h"
#include "quant/trellis.h"

#include <stdio.h>
#include <string.h>

typedef enum layer_choice {
    NO_LAYER,
    EVERY_LAYER,
    FIRST_TWO,
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    ENDS_AND_THIRDS, /* the first and last eighth, and every third layer between them */
    IF_GROUPED,      /* every layer, if four or more query heads share each KV head */
} layer_choice;

/* Some layers get `type`. The others get `rest`, or the mix's base if that is left zero. */
typedef struct upgrade {
    layer_choice layers;
    quant_type type, rest;
} upgrade;

struct convert_mix {
    const char *name, *short_name;
    uint32_t file_type; /* general.file_type */
    quant_type base;
    upgrade values, down, attention_output;
    bool keeps_types;
};

static const convert_mix mixes[] = {
    {"F32", NULL, 0, QUANT_F32},
    {"F16", NULL, 1, QUANT_F16},
    {"BF16", NULL, 32, QUANT_BF16},
    {"Q8_0", NULL, 7, QUANT_Q8_0},
    {"Q6_K", NULL, 18, QUANT_Q6_K},
    {"Q5_K_M", "Q5_K", 17, QUANT_Q5_K, {ENDS_AND_THIRDS, QUANT_Q6_K}, {ENDS_AND_THIRDS, QUANT_Q6_K}},
    {"Q5_K_S", NULL, 16, QUANT_Q5_K},
    {"Q5_1", NULL, 9, QUANT_Q5_1},
    {"Q5_0", NULL, 8, QUANT_Q5_0},
    {"Q4_K_M", "Q4_K", 15, QUANT_Q4_K, {ENDS_AND_THIRDS, QUANT_Q6_K}, {ENDS_AND_THIRDS, QUANT_Q6_K}},
    {"Q4_K_S", NULL, 14, QUANT_Q4_K, {FIRST_FOUR, QUANT_Q5_K}, {FIRST_EIGHTH, QUANT_Q5_K}},
    {"Q4_1", NULL, 3, QUANT_Q4_1},
    {"Q4_0", NULL, 2, QUANT_Q4_0},
    {"Q3_K_L", NULL, 13, QUANT_Q3_K, {EVERY_LAYER, QUANT_Q5_K}, {EVERY_LAYER, QUANT_Q5_K}, {EVERY_LAYER, QUANT_Q5_K}},
    {"Q3_K_M",
     "Q3_K",
     12,
     QUANT_Q3_K,
     {FIRST_TWO, QUANT_Q5_K, QUANT_Q4_K},
     {FIRST_SIXTEENTH, QUANT_Q5_K, QUANT_Q4_K},
     {EVERY_LAYER, QUANT_Q4_K}},
    {"Q3_K_S", NULL, 11, QUANT_Q3_K},
    {"Q2_K",
     NULL,
     10,
     QUANT_Q2_K,
     {IF_GROUPED, QUANT_Q4_K, QUANT_Q3_K},
     {EVERY_LAYER, QUANT_Q3_K},
     {EVERY_LAYER, QUANT_Q3_K}},
    {"EXL3", .base = QUANT_F16, .keeps_types = true},
    {"EXL3_M2", .base = QUANT_EXL3_M1 + 1},
    {"EXL3_M2H", .base = QUANT_EXL3_M2H},
    {"EXL3_M3", .base = QUANT_EXL3_M1 + 2},
    {"EXL3_M3H", .base = QUANT_EXL3_M3H},
    {"EXL3_M4", .base = QUANT_EXL3_M1 + 3},
    {"EXL3_M5", .base = QUANT_EXL3_M1 + 4},
    {"EXL3_M6", .base = QUANT_EXL3_M1 + 5},
    {"EXL3_M8", .base = QUANT_EXL3_M1 + 7},
};

const convert_mix *convert_mix_find(const char *name, error *err)
{
    for (const convert_mix *mix = mixes; mix < mixes + COUNT_OF(mixes); mix++)
        if (quant_name_matches(name, mix->name) || (mix->short_name && quant_name_matches(name, mix->short_name)))
            return mix;
    bytes known = {0};
    for (size_t i = 0; i < COUNT_OF(mixes); i++)
        bytes_format(&known, "%s%s", i ? ", " : "", mixes[i].name);
    error_set(err, HEARTH_UNSUPPORTED, "cannot write the type '%.40s'; choose one of %s", name,
              known.failed ? "the others" : known.data);
    bytes_free(&known);
    return NULL;
}

quant_type convert_mix_base(const convert_mix *mix)
{
    return mix->base;
}

/* ---- What the choices depend on ---- */

enum { MAX_LAYERS = 1024 };

typedef struct survey {
    const convert_mix *mix;
    int layers, heads_per_kv, experts;
    bool has_channel_decays; /* as in GLM-5.3, whose narrow matrices llama-quantize spares */
    bool is_policy;
    bool tied;                         /* the embedding is also the output matrix */
    int values_before[MAX_LAYERS + 1]; /* how many value matrices the layers before this one have */
} survey;

static bool has(const source_tensor *tensor, const char *part)
{
    return strstr(tensor->name, part) != NULL;
}

/* The N of "blk.N.", or 0. */
static int layer_of(const source_tensor *tensor)
{
    int layer = 0;
    if (strncmp(tensor->name, "blk.", 4) == 0)
        for (const char *digit = tensor->name + 4; *digit >= '0' && *digit <= '9'; digit++)
            layer = MIN(10 * layer + (*digit - '0'), MAX_LAYERS - 1);
    return layer;
}

static bool makes_values(const source_tensor *tensor)
{
    return has(tensor, ".attn_v.weight") || has(tensor, ".attn_qkv.weight") || has(tensor, ".attn_qkv_gate.weight") ||
           has(tensor, ".attn_kv_b.weight");
}

/* The first item of ARCHITECTURE.`suffix`, or 0. */
static int model_count(const source *input, const char *suffix)
{
    key_text architecture = {""};
    key_string(source_find_key(input, "general.architecture"), 0, &architecture);
    char name[128];
    snprintf(name, sizeof name, "%.64s.%s", architecture.data, suffix);
    int64_t value;
    return key_integer(source_find_key(input, name), 0, &value) && value > 0 && value <= 1 << 20 ? (int)value : 0;
}

static void survey_model(survey *s, const source *input)
{
    int kv_heads = model_count(input, "attention.head_count_kv");
    s->heads_per_kv = kv_heads ? model_count(input, "attention.head_count") / kv_heads : 0;
    s->layers = model_count(input, "block_count");
    s->experts = model_count(input, "expert_count");
    s->has_channel_decays = model_count(input, "kda.head_dim") > 0;
    s->is_policy = model_count(input, POLICY_CHUNK_KEY) > 0;
    s->tied = !source_find_tensor(input, "output.weight");
    for (size_t i = 0; i < source_tensor_count(input); i++)
        s->values_before[layer_of(source_tensor_at(input, i)) + 1] += makes_values(source_tensor_at(input, i));
    for (int layer = 1; layer <= MAX_LAYERS; layer++)
        s->values_before[layer] += s->values_before[layer - 1];
}

/* ---- The choices ---- */

static bool is_chosen(const survey *s, layer_choice choice, int layer, int layers)
{
    switch (choice) {
    case EVERY_LAYER:
        return true;
    case FIRST_TWO:
        return layer < 2;
    case FIRST_FOUR:
        return layer < 4;
    case FIRST_SIXTEENTH:
        return layer < layers / 16;
    case FIRST_EIGHTH:
        return layer < layers / 8;
    case ENDS_AND_THIRDS:
        return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    case IF_GROUPED:
        return s->heads_per_kv >= 4;
    default:
        return false;
    }
}

static quant_type upgraded(const survey *s, upgrade rule, int layer, int layers)
{
    return is_chosen(s, rule.layers, layer, layers) ? rule.type : rule.rest ? rule.rest : s->mix->base;
}

static quant_type wanted_type(const survey *s, const source_tensor *tensor)
{
    const convert_mix *mix = s->mix;
    int layer = layer_of(tensor);
    /* Beside eight large experts, or in a model of 70B's depth, attention is a small part and more bits cost little. */
    bool eight_experts = s->experts == 8, deep = s->layers == 80 && s->heads_per_kv > 1;
    if (strcmp(tensor->name, "output.weight") == 0 || (s->tied && has(tensor, "token_embd.weight")))
        return mix->base == QUANT_Q8_0 ? QUANT_Q8_0 : QUANT_Q6_K;
    if (s->has_channel_decays && (has(tensor, ".attn_q_a.") || has(tensor, ".attn_q_b.") || has(tensor, ".eh_proj.")))
        return QUANT_Q8_0;
    if (eight_experts && (makes_values(tensor) || has(tensor, ".attn_k.weight")))
        return QUANT_Q8_0;
    if (makes_values(tensor)) {
        quant_type type = upgraded(s, mix->values, s->values_before[layer], s->values_before[MAX_LAYERS]);
        return deep && (type == QUANT_Q3_K || type == QUANT_Q4_K) ? QUANT_Q5_K : type;
    }
    if (has(tensor, ".ffn_down"))
        return upgraded(s, mix->down, layer, s->layers);
    if (!has(tensor, ".attn_output.weight"))
        return mix->base;
    if (!eight_experts)
        return upgraded(s, mix->attention_output, layer, s->layers);
    bool stays = strcmp(mix->name, "Q3_K_L") == 0; /* an oddity of llama-quantize's, kept so that the types match */
    return !stays && mix->base >= QUANT_Q2_K && mix->base <= QUANT_Q4_K ? QUANT_Q5_K : mix->base;
}

/* For lines that are no whole number of `type`'s blocks. */
static quant_type narrow_type(quant_type type, int64_t inputs)
{
    if (inputs % quant_describe(type)->block_values == 0)
        return type;
    if (inputs % 32)
        return QUANT_F16;
    return type == QUANT_Q6_K   ? QUANT_Q8_0
           : type == QUANT_Q5_K ? QUANT_Q5_1
           : type == QUANT_Q4_K ? QUANT_Q5_0
                                : QUANT_Q4_0;
}

static bool stays_f32(const source_tensor *tensor)
{
    const char *last = strrchr(tensor->name, '.');
    bool is_vector = tensor->shape[1] == 1 && tensor->shape[2] == 1 && tensor->shape[3] == 1;
    return is_vector || !last || strcmp(last, ".weight") != 0 || has(tensor, "_norm.") ||
           has(tensor, ".ffn_gate_inp.") || has(tensor, "_conv1d") || has(tensor, ".shortconv.conv.");
}

static bool is_float(quant_type type)
{
    return quant_describe(type)->block_values == 1;
}

/* Tables and the matrices of each head cannot be a trellis, and a narrow one would be mostly padding.
 * The gates of residual streams steer every layer, so they keep 8 bits too. */
static quant_type trellis_type(const survey *s, const source_tensor *tensor)
{
    enum { HEAD_TYPE = QUANT_EXL3_M1 + 5 };
    if (has(tensor, "token_embd."))
        return narrow_type(QUANT_Q6_K, tensor->shape[0]);
    if (MIN(tensor->shape[0], tensor->shape[1]) < TRELLIS_BLOCK || tensor->shape[3] > 1 || has(tensor, ".attn_k_b.") ||
        has(tensor, ".attn_v_b.") || has(tensor, ".attn_kv_b.") || has(tensor, "hc_") || has(tensor, ".attn_output_a."))
        return narrow_type(QUANT_Q8_0, tensor->shape[0]);
    bool is_head = strcmp(tensor->name, "output.weight") == 0;
    bool is_finer = trellis_form_of(s->mix->base).half_bits > trellis_form_of((quant_type)HEAD_TYPE).half_bits;
    return is_head && !is_finer ? (quant_type)HEAD_TYPE : s->mix->base;
}

static bool is_spared(const survey *s, const source_tensor *tensor)
{
    static const char *const parts[] = {".hc_",       ".indexer",        ".ssm_f_",    ".ssm_g_",
                                        ".ssm_beta.", ".attn_kv_a_mqa.", ".attn_k_b.", ".attn_v_b."};
    for (size_t i = 0; s->has_channel_decays && i < COUNT_OF(parts); i++)
        if (has(tensor, parts[i]))
            return true;
    return has(tensor, "_fn.weight") || has(tensor, "_compressor_ape.");
}

/* The rest of a policy keeps 16 bits: its tower has widths that blocks do not fit, its modulation is read only while
 * loading, and the small outer matrices touch every action directly. */
static bool is_of_policy_layers(const source_tensor *tensor)
{
    return has(tensor, "token_embd.") || (strncmp(tensor->name, "blk.", 4) == 0 && !has(tensor, "_mod."));
}

typedef struct tally {
    size_t narrowed, requantized;
} tally;

static quant_type choose_type(const survey *s, const source_tensor *tensor, tally *counts)
{
    if (s->mix->keeps_types || tensor->type == QUANT_I32)
        return tensor->type;
    if (stays_f32(tensor))
        return QUANT_F32;
    if (is_float(s->mix->base))
        return s->mix->base;
    if (s->is_policy && !is_of_policy_layers(tensor))
        return QUANT_F16;
    /* Models are trained in the four-bit floats, so no other type can do better than to keep them. */
    if (tensor->type == QUANT_MXFP4 || tensor->type == QUANT_NVFP4 || has(tensor, "per_layer_model_proj."))
        return tensor->type;
    if (has(tensor, ".indexer.q_proj.") || has(tensor, ".indexer.k_proj.")) /* small, and they pick what is seen */
        return tensor->type;
    if (is_spared(s, tensor))
        return tensor->type;
    bool is_trellis = quant_is_trellis(s->mix->base);
    quant_type wanted = is_trellis ? trellis_type(s, tensor) : wanted_type(s, tensor);
    quant_type type = is_trellis ? wanted : narrow_type(wanted, tensor->shape[0]);
    counts->narrowed += type != wanted;
    counts->requantized += type != tensor->type && !is_float(tensor->type);
    return type;
}

static bool set_u32(source *layout, const char *name, uint32_t value, error *err)
{
    return source_set_key(layout, &(source_key){.name = name, .type = KEY_U32, .count = 1, .items = &value}, err);
}

static bool set_text(source *layout, const char *name, const char *text, error *err)
{
    source_key key = {.name = name, .type = KEY_TEXT, .count = 1, .items = &(key_text){text, strlen(text)}};
    return source_set_key(layout, &key, err);
}

static bool set_mix_keys(const convert_mix *mix, source *layout, error *err)
{
    if (quant_is_trellis(mix->base))
        return set_text(layout, TRELLIS_VERSION_KEY, "hearth " HEARTH_VERSION, err) &&
               set_text(layout, TRELLIS_CODEBOOK_KEY, trellis_codebook_name(trellis_form_of(mix->base).codebook), err);
    return mix->keeps_types || set_u32(layout, "general.file_type", mix->file_type, err);
}

static bool add_new_trellis(source *layout, source_tensor tiles, error *err)
{
    tiles.shape[0] = ROUND_UP(tiles.shape[0], TRELLIS_BLOCK);
    tiles.shape[1] = ROUND_UP(tiles.shape[1], TRELLIS_BLOCK);
    char names[2][TRELLIS_NAME_BYTES];
    source_tensor in = trellis_side_tensor(&tiles, false, names[0]), out = trellis_side_tensor(&tiles, true, names[1]);
    return source_add_tensor(layout, &tiles, NULL, err) && source_add_tensor(layout, &in, NULL, err) &&
           source_add_tensor(layout, &out, NULL, err);
}

static bool check_input(const convert_mix *mix, const source *input, error *err)
{
    bool has_trellis = false;
    for (size_t i = 0; i < source_tensor_count(input); i++)
        has_trellis |= quant_is_exl3(source_tensor_at(input, i)->type);
    if (has_trellis && !mix->keeps_types)
        return FAIL(err, HEARTH_UNSUPPORTED, "EXL3 weights cannot become %s; the type EXL3 keeps them", mix->name);
    return has_trellis || !mix->keeps_types ||
           FAIL(err, HEARTH_INVALID, "the input has no EXL3 weights to keep; name a width, as in EXL3_M4");
}

static bool fill_layout(const convert_mix *mix, const source *input, source *layout, error *err)
{
    for (size_t i = 0; i < source_key_count(input); i++) {
        const source_key *key = source_key_at(input, i);
        bool is_outdated = quant_is_trellis(mix->base) && strcmp(key->name, "general.file_type") == 0;
        if (!is_outdated && !source_set_key(layout, key, err))
            return false;
    }
    survey s = {.mix = mix};
    survey_model(&s, input);
    tally counts = {0};
    for (size_t i = 0; i < source_tensor_count(input); i++) {
        source_tensor tensor = *source_tensor_at(input, i);
        tensor.type = choose_type(&s, &tensor, &counts);
        bool is_new_trellis = quant_is_trellis(tensor.type) && !mix->keeps_types;
        if (!(is_new_trellis ? add_new_trellis(layout, tensor, err) : source_add_tensor(layout, &tensor, NULL, err)))
            return false;
    }
    if (counts.narrowed)
        log_line(LOG_NOTICE,
                 "%zu tensors get a larger type, since their width is no multiple of the usual type's block",
                 counts.narrowed);
    if (counts.requantized)
        log_line(LOG_NOTICE, "%zu tensors are quantized a second time; the float model would give a better file",
                 counts.requantized);
    return set_mix_keys(mix, layout, err) && set_u32(layout, "general.quantization_version", 2, err);
}

source *convert_mix_apply(const convert_mix *mix, const source *input, error *err)
{
    source *layout = check_input(mix, input, err) ? source_new(err) : NULL;
    if (layout && fill_layout(mix, input, layout, err))
        return layout;
    source_close(layout);
    return NULL;
}
