/* The prefix becomes the first half of the blocks, and the action expert the second. */
#include "format/checkpoint_pi05.h"

#include "base/file.h"
#include "format/checkpoint_tower.h"
#include "format/checkpoint_vocab.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PALIGEMMA "paligemma_with_expert.paligemma."
#define EXPERT "paligemma_with_expert.gemma_expert."

enum { NAME_BYTES = 160, SIGLIP_HEADS = 16 };

static const checkpoint_family family = {"pi0.5", POLICY_ARCHITECTURE, .norms_less_one = true};

/* Each rule is the start of a name, and the rest carries over. */
static const tensor_rule outer_tensors[] = {
    {PALIGEMMA "model.multi_modal_projector.linear.", "mm.0."},
    {PALIGEMMA "model.language_model.embed_tokens.", "token_embd."},
    {PALIGEMMA "lm_head.", "token_embd."},
    {PALIGEMMA "model.language_model.norm.", NULL},
    {EXPERT "model.norm.dense.", "output_mod."},
    {EXPERT "lm_head.", NULL},
    {"action_in_proj.", "action_in."},
    {"action_out_proj.", "action_out."},
    {"time_mlp_in.", "time_in."},
    {"time_mlp_out.", "time_out."},
    {0},
};

static const tensor_rule layer_tensors[] = {
    {"input_layernorm.dense.", "attn_mod."}, {"post_attention_layernorm.dense.", "ffn_mod."},
    {"input_layernorm.", "attn_norm."},      {"post_attention_layernorm.", "ffn_norm."},
    {"self_attn.q_proj.", "attn_q."},        {"self_attn.k_proj.", "attn_k."},
    {"self_attn.v_proj.", "attn_v."},        {"self_attn.o_proj.", "attn_output."},
    {"mlp.gate_proj.", "ffn_gate."},         {"mlp.up_proj.", "ffn_up."},
    {"mlp.down_proj.", "ffn_down."},         {0},
};

bool checkpoint_is_policy(const json_t *config)
{
    return !config_field(config, "model_type") &&
           (config_field(config, "paligemma_variant") || config_field(config, "input_features"));
}

bool checkpoint_holds_policy(const char *folder)
{
    json_t *config = checkpoint_read_json(folder, "config.json", NULL);
    bool holds = checkpoint_is_policy(config);
    json_decref(config);
    return holds;
}

/* LeRobot may put "model." in front of every name. */
static const safetensor *find(const checkpoint *c, const char *name)
{
    char longer[2 * NAME_BYTES];
    snprintf(longer, sizeof longer, "model.%s", name);
    const safetensor *found = safetensors_find(c->tensors, name);
    return found ? found : safetensors_find(c->tensors, longer);
}

static const safetensor *find_matrix(checkpoint *c, const char *name)
{
    static const safetensor harmless = {.shape = {1, 1}};
    const safetensor *t = find(c, name);
    if (t && t->rank == 2 && t->count && t->shape[0] <= 1 << 24 && t->shape[1] <= 1 << 24)
        return t;
    checkpoint_fail(c, HEARTH_INVALID, "tensor %s is %s", name, t ? "not a matrix of a usable size" : "missing");
    return &harmless;
}

static int count_layers(const checkpoint *c)
{
    for (int layer = 0;; layer++) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, EXPERT "model.layers.%d.self_attn.q_proj.weight", layer);
        if (2 * layer == CHECKPOINT_MAX_LAYERS || !find(c, name))
            return layer;
    }
}

/* config.json only names the sizes, so they come from the shapes. Every variant has one head of keys. */
static void add_network_keys(checkpoint *c)
{
    int64_t head_size = find_matrix(c, EXPERT "model.layers.0.self_attn.k_proj.weight")->shape[0];
    const safetensor *queries = find_matrix(c, EXPERT "model.layers.0.self_attn.q_proj.weight");
    c->layers = count_layers(c);
    checkpoint_set_count(c, POLICY_VERSION_KEY, POLICY_VERSION);
    checkpoint_set_count(c, "block_count", 2 * c->layers);
    checkpoint_set_count(c, "embedding_length",
                         (int)find_matrix(c, PALIGEMMA "model.multi_modal_projector.linear.weight")->shape[0]);
    checkpoint_set_count(c, "expert_embedding_length", (int)queries->shape[1]);
    checkpoint_set_count(c, "attention.head_count", (int)(queries->shape[0] / head_size));
    checkpoint_set_count(c, "attention.head_count_kv", 1);
    checkpoint_set_count(c, "attention.key_length", (int)head_size);
    checkpoint_set_number(c, "attention.layer_norm_rms_epsilon", 1e-6);
    checkpoint_set_number(c, "rope.freq_base", 10000);
    checkpoint_set_count(c, "vision.attention.head_count", SIGLIP_HEADS);
}

static const tensor_rule *take_rule(const char **name, const tensor_rule *rule)
{
    while (rule->from && !name_take(name, rule->from))
        rule++;
    return rule->from ? rule : NULL;
}

/* Only keys and values leave the prefix, so most of its last layer is idle. */
static bool is_idle(const checkpoint *c, int block, const char *to)
{
    return block == c->layers - 1 && strcmp(to, "attn_norm.") != 0 && strcmp(to, "attn_k.") != 0 &&
           strcmp(to, "attn_v.") != 0;
}

/* -1 outside the layers. */
static int take_block(const checkpoint *c, const char **name)
{
    const char *rest = *name;
    bool of_expert = name_take(&rest, EXPERT "model.layers.");
    if (!of_expert && !name_take(&rest, PALIGEMMA "model.language_model.layers."))
        return -1;
    char *end;
    long layer = strtol(rest, &end, 10);
    if (end == rest || *end != '.' || layer < 0 || layer >= c->layers)
        return -1;
    *name = end + 1;
    return (int)layer + (of_expert ? c->layers : 0);
}

static void add_tensor(checkpoint *c, const safetensor *stored)
{
    const char *name = stored->name;
    name_take(&name, "model.");
    if (name_take(&name, PALIGEMMA "model.vision_tower."))
        return;
    int block = take_block(c, &name);
    const tensor_rule *rule = take_rule(&name, block < 0 ? outer_tensors : layer_tensors);
    if (!rule)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has no place in pi0.5, and may change its output",
                        stored->name);
    if (!rule || !rule->to || is_idle(c, block, rule->to))
        return;
    char to[NAME_BYTES];
    if (block < 0)
        snprintf(to, sizeof to, "%s%.40s", rule->to, name);
    else
        snprintf(to, sizeof to, "blk.%d.%s%.40s", block, rule->to, name);
    if (strcmp(to, "token_embd.weight") == 0 && source_find_tensor(c->out, to)) /* the head is its twin */
        return;
    const safetensor **parts = checkpoint_alloc(c, 1, sizeof(const safetensor *));
    if (!parts)
        return;
    *parts = stored;
    checkpoint_add_changed(c, to, parts, 1, CHANGE_NONE);
}

static void add_tower(checkpoint *c)
{
    static const char last[] = "post_layernorm.weight";
    const safetensor *t = find(c, PALIGEMMA "model.vision_tower.vision_model.post_layernorm.weight");
    t = t ? t : find(c, PALIGEMMA "model.vision_tower.post_layernorm.weight");
    if (!t) {
        checkpoint_fail(c, HEARTH_INVALID, "the vision tower is missing");
        return;
    }
    char prefix[NAME_BYTES];
    snprintf(prefix, sizeof prefix, "%.*s", (int)(strlen(t->name) - strlen(last)), t->name);
    c->failed = c->failed || !checkpoint_add_siglip(c->out, c->tensors, prefix, c->memory, c->err);
}

static bool has_tokenizer(const char *folder)
{
    static const char *const names[] = {"tokenizer.json", "tokenizer.model"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = file_join(folder, names[i], NULL);
        found |= path && file_exists(path);
        free(path);
    }
    return found;
}

static void add_vocabulary(checkpoint *c, const char *folder)
{
    const source_tensor *table = source_find_tensor(c->out, "token_embd.weight");
    char *own = file_join(folder, "tokenizer", NULL);
    const char *home = own && has_tokenizer(own) ? own : folder;
    if (!table)
        checkpoint_fail(c, HEARTH_INVALID, "tensor embed_tokens.weight is missing");
    else if (!has_tokenizer(home))
        checkpoint_fail(c, HEARTH_INVALID,
                        "PaliGemma's tokenizer is missing: put its tokenizer.json here, or "
                        "paligemma_tokenizer.model under the name tokenizer.model");
    else
        c->failed = c->failed || !checkpoint_add_vocabulary(c->out, home, (int)table->shape[1], c->err);
    free(own);
}

bool checkpoint_add_pi05(checkpoint *c, const char *folder)
{
    c->family = &family;
    const char *type = json_string_value(config_field(c->config, "type"));
    if ((type && strcmp(type, "pi05") != 0) || !find(c, "time_mlp_in.weight"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "of the robot policies Hearth runs only pi0.5, and this is %.40s",
                        type && strcmp(type, "pi05") != 0 ? type : "one without time_mlp_in, like pi0");
    checkpoint_set_general(c, "general.architecture", POLICY_ARCHITECTURE);
    add_network_keys(c);
    int padded = (int)find_matrix(c, "action_out_proj.weight")->shape[0];
    if (padded > MOST_ROBOT_VALUES)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "an action has %d values, more than %d", padded, MOST_ROBOT_VALUES);
    if (!c->failed)
        (type ? checkpoint_add_lerobot : checkpoint_add_openpi)(c, folder, padded);
    for (size_t i = 0; i < safetensors_count(c->tensors) && !c->failed; i++)
        add_tensor(c, safetensors_at(c->tensors, i));
    add_tower(c);
    add_vocabulary(c, folder);
    if (c->failed && c->err && !strstr(c->err->message, folder))
        error_prefix(c->err, "%s", folder);
    return !c->failed;
}

static void set_key(checkpoint *c, const char *part, const char *name, source_key key)
{
    char full[NAME_BYTES];
    snprintf(full, sizeof full, POLICY_ARCHITECTURE ".%s%s", part, name);
    key.name = full;
    checkpoint_put_key(c, key);
}

void checkpoint_set_scaling(checkpoint *c, const char *part, const robot_scaling *s)
{
    set_key(c, part, POLICY_BASE_KEY, (source_key){NULL, KEY_F32, true, (size_t)s->size, s->base});
    set_key(c, part, POLICY_UNIT_KEY, (source_key){NULL, KEY_F32, true, (size_t)s->size, s->unit});
    set_key(c, part, POLICY_SHIFT_KEY, (source_key){NULL, KEY_F32, false, 1, &s->shift});
}

/* Angles reach 1,571 radians, so a float would shift them by 1e-4. */
void checkpoint_set_periods(checkpoint *c, double least, double most)
{
    set_key(c, "", POLICY_LEAST_PERIOD_KEY, (source_key){NULL, KEY_F64, false, 1, &least});
    set_key(c, "", POLICY_MOST_PERIOD_KEY, (source_key){NULL, KEY_F64, false, 1, &most});
}

void checkpoint_set_cameras(checkpoint *c, const char *const *names, int count)
{
    key_text texts[POLICY_MOST_CAMERAS];
    for (int i = 0; i < count; i++)
        texts[i] = (key_text){names[i], strlen(names[i])};
    set_key(c, "", POLICY_CAMERAS_KEY, (source_key){NULL, KEY_TEXT, true, (size_t)count, texts});
}
