#include "format/checkpoint.h"

#include "base/file.h"
#include "format/checkpoint_pi05.h"
#include "format/checkpoint_vocab.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_BYTES = 16 << 20, MAX_TOKENS = 1 << 24 };

json_t *checkpoint_read_json(const char *folder, const char *name, error *err)
{
    char *path = file_join(folder, name, err);
    json_t *config = path ? json_read_file(path, MAX_CONFIG_BYTES, err) : NULL;
    free(path);
    return config;
}

/* A model that also sees or hears keeps the text model's settings one level down. */
static void choose_family(checkpoint *c, json_t *whole)
{
    json_t *text = json_object_get(whole, "text_config");
    if (!json_is_object(text))
        text = whole;
    const char *type = json_string_value(json_object_get(text, "model_type"));
    if (!type)
        type = json_string_value(json_object_get(whole, "model_type"));
    if (!type) {
        checkpoint_fail(c, HEARTH_INVALID, "config.json has no model_type");
        return;
    }
    c->family = checkpoint_find_family(c, type);
    if (c->family)
        c->config = config_with_defaults(c, c->family->defaults, text);
}

static void refuse_what_differs(checkpoint *c, const json_t *whole)
{
    const json_t *quantization = config_field(whole, "quantization_config");
    const char *method = json_string_value(config_field(quantization, "quant_method"));
    if (config_is(quantization, "quant_method", "exl3"))
        checkpoint_add_trellis_keys(c, quantization);
    else if (quantization && !config_is(quantization, "quant_method", c->family->has_scales ? "fp8" : "mxfp4"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "the weights are quantized (%.40s); use the float checkpoint or a GGUF",
                        method ? method : "by an unnamed method");

    bool gemma = config_field(c->config, "hidden_activation") != NULL;
    const char *activation = json_string_value(config_field(c->config, gemma ? "hidden_activation" : "hidden_act"));
    const char *expected = strncmp(c->family->architecture, "gemma", 5) == 0 ? "gelu_pytorch_tanh" : "silu";
    if (activation && strcmp(activation, expected) != 0)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: the activation is '%.40s', not %s", activation, expected);

    if (config_flag(c, "use_sliding_window"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: use_sliding_window is not supported");
    if (config_field(c->config, "attn_logit_softcapping"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: attn_logit_softcapping is not supported");
    if (json_is_false(config_field(c->config, "rope_interleave")))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: rope_interleave false is not supported");
}

void *checkpoint_alloc(checkpoint *c, size_t count, size_t item_bytes)
{
    void *items = arena_alloc(c->memory, count, item_bytes);
    if (!items)
        checkpoint_fail(c, HEARTH_NO_MEMORY, "out of memory");
    return items;
}

bool checkpoint_require_floats(checkpoint *c, const safetensor *t)
{
    bool has_floats = t->is_float && t->type != QUANT_F8_E4M3;
    if (!has_floats)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s is %s, not F32, F16 or BF16", t->name, t->dtype);
    return has_floats;
}

void checkpoint_put_tensor(checkpoint *c, const source_tensor *tensor, tensor_origin origin)
{
    c->failed = c->failed || !source_add_tensor(c->out, tensor, &origin, c->err);
}

void checkpoint_put_key(checkpoint *c, source_key key)
{
    c->failed = c->failed || !source_set_key(c->out, &key, c->err);
}

void checkpoint_set_general(checkpoint *c, const char *name, const char *text)
{
    checkpoint_put_key(
        c, (source_key){.name = name, .type = KEY_TEXT, .count = 1, .items = &(key_text){text, strlen(text)}});
}

static void add_keys(checkpoint *c)
{
    checkpoint_set_general(c, "general.architecture", c->family->architecture);
    checkpoint_set_general(c, "general.type", "model");
    c->layers = config_count(c, "num_hidden_layers");
    if (c->layers > CHECKPOINT_MAX_LAYERS) {
        checkpoint_fail(c, HEARTH_INVALID, "config.json: num_hidden_layers is over %d", CHECKPOINT_MAX_LAYERS);
        return;
    }
    int share = config_count(c, "hidden_size") / config_count(c, "num_attention_heads");
    c->head_size = config_count_in(c, c->config, "head_dim", share);
    double turned = config_number_in(c, c->config, "partial_rotary_factor", 1);
    turned = config_number_in(c, config_rope(c), "partial_rotary_factor", turned);
    c->rope_size = (int)(c->head_size * MIN(turned, 1));

    checkpoint_copy_fields(c, c->config, checkpoint_common_keys);
    checkpoint_copy_fields(c, c->config, c->family->keys);
    c->has_mtp_block = checkpoint_find_mtp_block(c);
    if (c->has_mtp_block) {
        checkpoint_set_count(c, "block_count", c->layers + 1);
        checkpoint_set_count(c, "nextn_predict_layers", 1);
    }
    if (json_is_false(config_field(c->config, "is_causal")) || config_flag(c, "use_bidirectional_attention") ||
        config_is(c->config, "use_bidirectional_attention", "all"))
        checkpoint_set_flag(c, "attention.causal", false);
    if (c->family->more_keys)
        c->family->more_keys(c);
    checkpoint_add_rope(c);
}

static void add_vocabulary(checkpoint *c, const char *folder)
{
    const source_tensor *embedding = source_find_tensor(c->out, "token_embd.weight");
    if (!embedding || embedding->shape[1] > MAX_TOKENS)
        checkpoint_fail(c, HEARTH_INVALID, "tensor embed_tokens.weight is %s", embedding ? "too long" : "missing");
    else if (!c->failed)
        c->failed = !checkpoint_add_vocabulary(c->out, folder, (int)embedding->shape[1], c->err);
}

static void release_memory(void *memory)
{
    arena_free(memory);
    free(memory);
}

static void release_tensors(void *tensors)
{
    safetensors_close(tensors);
}

bool checkpoint_open_tensors(checkpoint *c, const char *folder)
{
    c->memory = calloc(1, sizeof *c->memory);
    if (!c->memory)
        return FAIL_NO_MEMORY(c->err);
    if (!source_adopt(c->out, release_memory, c->memory, c->err))
        return false;
    c->tensors = safetensors_open(folder, c->err);
    return c->tensors && source_adopt(c->out, release_tensors, c->tensors, c->err);
}

static bool fill(checkpoint *c, const char *folder, json_t *whole)
{
    if (checkpoint_is_policy(whole)) {
        c->config = json_incref(whole);
        return checkpoint_open_tensors(c, folder) && checkpoint_add_pi05(c, folder);
    }
    choose_family(c, whole);
    if (!c->failed)
        refuse_what_differs(c, whole);
    if (!c->failed && !checkpoint_open_tensors(c, folder))
        return false;
    if (!c->failed)
        add_keys(c);
    if (!c->failed)
        checkpoint_add_tensors(c);
    if (c->failed) {
        error_prefix(c->err, "%s", folder);
        return false;
    }
    if (c->family->template)
        checkpoint_set_general(c, "tokenizer.chat_template", c->family->template);
    add_vocabulary(c, folder);
    return !c->failed;
}

source *checkpoint_open(const char *folder, error *err)
{
    json_t *whole = checkpoint_read_json(folder, "config.json", err);
    checkpoint c = {.out = whole ? source_new(err) : NULL, .err = err};
    if (c.out && !fill(&c, folder, whole)) {
        source_close(c.out);
        c.out = NULL;
    }
    json_decref(c.config);
    json_decref(whole);
    return c.out;
}
