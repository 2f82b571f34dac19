/* Finds the rule for each stored tensor. */
#include "format/checkpoint_parts.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 256, MAX_STACKED = 1024 };

/* Moves `*text` past a number of up to six digits, and returns that; or -1. */
static int take_number(const char **text)
{
    int number = -1;
    for (int digits = 0; digits < 6 && isdigit((unsigned char)**text); digits++)
        number = 10 * MAX(number, 0) + *(*text)++ - '0';
    return number;
}

static bool is_outside_text_model(const char *name)
{
    static const char *const starts[] = {
        "audio_tower.",     "connector.",    "embed_audio.",  "embed_vision.", "multi_modal_projector.",
        "vision_embedder.", "vision_model.", "vision_tower.", "visual."};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (name_take(&name, starts[i]))
            return true;
    return false;
}

typedef struct match {
    const char *ending;
    bool is_trellis;
    int expert;                          /* -1 if the rule has no '#' */
    const char *number_at, *number_past; /* where the name has the expert's number */
} match;

static bool rule_matches(const tensor_rule *rule, const char *name, match *found)
{
    *found = (match){.expert = -1};
    for (const char *from = rule->from; *from; from++) {
        if (*from == '#') {
            found->number_at = name;
            found->expert = take_number(&name);
            found->number_past = name;
            if (found->expert < 0)
                return false;
        } else if (*from != *name++) {
            return false;
        }
    }
    found->is_trellis = strcmp(name, ".trellis") == 0;
    found->ending = found->is_trellis ? ".weight" : name;
    return !*name || found->is_trellis || strcmp(name, ".weight") == 0 || strcmp(name, ".bias") == 0;
}

static int stacked_count(checkpoint *c, const tensor_rule *rule)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", c->family->architecture, rule->count_key ? rule->count_key : "expert_count");
    int64_t count = 0;
    return key_integer(source_find_key(c->out, name), 0, &count) ? (int)MIN(count, MAX_STACKED) : 0;
}

static const safetensor *find_expert(checkpoint *c, const safetensor *first, const match *found, int expert)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%d%s", (int)(found->number_at - first->name), first->name, expert,
             found->number_past);
    const safetensor *other = safetensors_find(c->tensors, name);
    if (!other)
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s is missing", name);
    else if (strcmp(other->dtype, first->dtype) != 0 || memcmp(other->shape, first->shape, sizeof first->shape) != 0)
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s differs in type or shape from the first expert's", name);
    return other;
}

static void apply_rule(checkpoint *c, const tensor_rule *rule, const safetensor *stored, int layer, const match *found)
{
    int part_count = found->expert < 0 ? 1 : stacked_count(c, rule);
    if (found->expert >= part_count)
        checkpoint_fail(c, HEARTH_INVALID, "config.json has too few experts for tensor %s", stored->name);
    if (!rule->to || found->expert > 0 || c->failed)
        return;
    const safetensor **parts = checkpoint_alloc(c, (size_t)part_count, sizeof(const safetensor *));
    if (!parts)
        return;
    for (int expert = 0; expert < part_count && !c->failed; expert++)
        parts[expert] = expert ? find_expert(c, stored, found, expert) : stored;

    char name[NAME_BYTES];
    if (layer >= 0)
        snprintf(name, sizeof name, "blk.%d.%s%s", layer, rule->to, found->ending);
    else
        snprintf(name, sizeof name, "%s%s", rule->to, found->ending);
    tensor_change change = rule->change;
    if (c->is_trellis &&
        change == CHANGE_PAIR_UP) { /* lines of a trellis cannot move, so RoPE pairs them as they lie */
        checkpoint_set_text(c, "rope.style", "neox");
        change = CHANGE_NONE;
    }
    if (!c->failed)
        (found->is_trellis && c->is_trellis ? checkpoint_add_trellis : checkpoint_add_changed)(c, name, parts,
                                                                                               part_count, change);
}

static bool apply_rules(checkpoint *c, const tensor_rule *rules, const safetensor *stored, int layer, const char *name)
{
    bool any = false;
    for (const tensor_rule *rule = rules; rule && rule->from; rule++) {
        match found;
        if (rule_matches(rule, name, &found)) {
            apply_rule(c, rule, stored, layer, &found);
            any = true;
        }
    }
    return any;
}

/* ---- The MTP block: under "mtp.", or as a layer after the last ---- */

static const tensor_rule mtp_tensors[] = {
    {"fc", "nextn.eh_proj"},
    {"eh_proj", "nextn.eh_proj"},
    {"pre_fc_norm_embedding", "nextn.enorm"},
    {"enorm", "nextn.enorm"},
    {"pre_fc_norm_hidden", "nextn.hnorm"},
    {"hnorm", "nextn.hnorm"},
    {"norm", "nextn.shared_head_norm"},
    {"shared_head.norm", "nextn.shared_head_norm"},
    {"fc_embedding", "nextn.e_proj"},
    {"fc_hidden", "nextn.h_proj"},
    {"hyper_connection_mixer.hc_norm", "nextn.hc_head_norm"},
    {"hyper_connection_mixer.input_mix_weight_down", "nextn.hc_head_down"},
    {"hyper_connection_mixer.input_mix_weight_up", "nextn.hc_head_up"},
    {"shared_head.head", NULL}, /* these two are copies of the model's */
    {"embed_tokens", NULL},
    {0},
};

static int take_block(const char **name)
{
    int number = take_number(name);
    name_take(name, ".");
    return number;
}

/* Moves `*name` past its layer and returns that, or -1. MTP blocks follow the layers. */
static int take_layer(const checkpoint *c, const char **name)
{
    while (name_take(name, "model.") || name_take(name, "language_model.") || name_take(name, "text_model."))
        continue;
    int first = name_take(name, "mtp.") ? c->layers : 0;
    if (!name_take(name, "layers."))
        return first ? first + MAX(take_block(name), 0) : -1;
    int number = take_block(name);
    return number < 0 ? -1 : first + number;
}

static bool is_in_mtp_block(checkpoint *c, const safetensor *stored, int layer)
{
    return layer >= c->layers && (strstr(stored->name, "mtp.") ||
                                  layer - c->layers < config_count_in(c, c->config, "num_nextn_predict_layers", 0));
}

bool checkpoint_find_mtp_block(checkpoint *c)
{
    static const char *const architectures[] = {"deepseek2", "glm4moe", "glm5-next", "qwen35", "qwen35moe", "qwen4exp"};
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        is_known |= strcmp(architectures[i], c->family->architecture) == 0;
    if (strcmp(c->family->architecture, "deepseek4") == 0) /* later releases keep another kind of drafter there */
        return safetensors_find(c->tensors, "mtp.0.enorm.weight") != NULL;
    for (size_t i = 0; is_known && i < safetensors_count(c->tensors); i++) {
        const safetensor *stored = safetensors_at(c->tensors, i);
        const char *name = stored->name;
        if (take_layer(c, &name) == c->layers && is_in_mtp_block(c, stored, c->layers))
            return true;
    }
    return false;
}

/* ---- All tensors ---- */

static void add_tensor(checkpoint *c, const safetensor *stored)
{
    const char *name = stored->name;
    int layer = take_layer(c, &name);
    bool drafts = is_in_mtp_block(c, stored, layer);
    if (layer < 0 ? is_outside_text_model(name) : drafts && (layer > c->layers || !c->has_mtp_block))
        return;
    if (checkpoint_is_beside_trellis(c, stored) || checkpoint_is_scale(c, stored))
        return;
    if (layer >= c->layers && !drafts)
        checkpoint_fail(c, HEARTH_INVALID, "config.json has too few layers for tensor %s", stored->name);
    else if (!(c->family->take_tensor && c->family->take_tensor(c, stored, layer, name)) &&
             !(drafts && apply_rules(c, mtp_tensors, stored, layer, name)) &&
             !apply_rules(c, c->family->tensors, stored, layer, name) &&
             !apply_rules(c, checkpoint_common_tensors, stored, layer, name))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has no place in a %s model, and may change its output",
                        stored->name, c->family->model_type);
}

void checkpoint_add_tensors(checkpoint *c)
{
    for (size_t i = 0; i < safetensors_count(c->tensors) && !c->failed; i++)
        add_tensor(c, safetensors_at(c->tensors, i));
}
