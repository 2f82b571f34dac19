/* The keys of an image encoder, from config.json and from the settings of its image processor. */
#include "format/checkpoint_tower.h"

#include "base/file.h"
#include "format/checkpoint_parts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 3, PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

typedef struct settings {
    const json_t *whole;     /* config.json; the checkpoint's `config` is its vision_config */
    const json_t *processor; /* with the defaults filled in */
} settings;

typedef struct tower_kind {
    const char *model_type, *projector_type;
    tower_layout layout;
    const char *defaults, *processor_defaults; /* JSON: what transformers assumes */
    int filter;                                /* the only `resample` */
    void (*add_keys)(checkpoint *c, const settings *s);
} tower_kind;

static const key_rule common_keys[] = {
    {"hidden_size", "vision.embedding_length", KEY_U32},
    {"mm_embed_dim", "vision.embedding_length", KEY_U32},
    {"num_hidden_layers", "vision.block_count", KEY_U32},
    {"depth", "vision.block_count", KEY_U32},
    {"num_attention_heads", "vision.attention.head_count", KEY_U32},
    {"num_heads", "vision.attention.head_count", KEY_U32},
    {"layer_norm_eps", "vision.attention.layer_norm_epsilon", KEY_F32},
    {"rms_norm_eps", "vision.attention.layer_norm_epsilon", KEY_F32},
    {"patch_size", "vision.patch_size", KEY_U32},
    {"pooling_kernel_size", "vision.projector.scale_factor", KEY_U32},
    {"spatial_merge_size", "vision.spatial_merge_size", KEY_U32},
    {0},
};

static void add_gemma3_keys(checkpoint *c, const settings *s)
{
    int side = config_count(c, "image_size") / config_count(c, "patch_size");
    int pooled_side = (int)sqrt(config_count_in(c, s->whole, "mm_tokens_per_image", 256));
    checkpoint_set_count(c, "vision.projector.scale_factor", side / MAX(pooled_side, 1));
    if (json_is_true(config_field(s->processor, "do_pan_and_scan")))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "the image processor's do_pan_and_scan is not supported");
}

static void add_gemma4_keys(checkpoint *c, const settings *s)
{
    static const key_rule budget[] = {{"max_soft_tokens", "vision.image_tokens", KEY_U32}, {0}};
    checkpoint_copy_fields(c, s->processor, budget);
    const json_t *text = config_field(s->whole, "text_config");
    bool sees_ahead = json_object_get(text, "use_bidirectional_attention")
                          ? config_is(text, "use_bidirectional_attention", "vision")
                          : config_is(s->whole, "model_type", "gemma4_unified");
    checkpoint_set_flag(c, "vision.causal_in_text", !sees_ahead);
    if (config_count_in(c, text, "pad_token_id", 0) != 0)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: with images, pad_token_id has to be 0");
}

static void add_qwen35_keys(checkpoint *c, const settings *s)
{
    static const key_rule limits[] = {{"shortest_edge", "vision.image_min_pixels", KEY_U32},
                                      {"longest_edge", "vision.image_max_pixels", KEY_U32},
                                      {"min_pixels", "vision.image_min_pixels", KEY_U32},
                                      {"max_pixels", "vision.image_max_pixels", KEY_U32},
                                      {0}};
    checkpoint_copy_fields(c, config_field(s->processor, "size"), limits);
    checkpoint_copy_fields(c, s->processor, limits);
}

#define HALVES "\"image_mean\":[0.5,0.5,0.5],\"image_std\":[0.5,0.5,0.5]"
#define GEMMA4_PROCESSOR "{\"do_normalize\":false,\"image_mean\":[0,0,0],\"image_std\":[1,1,1]}"
#define QWEN35_DEFAULTS "{\"depth\":27,\"hidden_size\":1152,\"num_heads\":16,\"patch_size\":16}"

static const tower_kind kinds[] = {
    {"gemma3", "gemma3", LAYOUT_GEMMA3,
     "{\"hidden_size\":768,\"num_hidden_layers\":12,\"num_attention_heads\":12,\"image_size\":224,\"patch_size\":16}",
     "{" HALVES "}", PILLOW_BILINEAR, add_gemma3_keys},
    {"gemma4", "gemma4v", LAYOUT_GEMMA4,
     "{\"hidden_size\":768,\"num_hidden_layers\":16,\"num_attention_heads\":12,\"patch_size\":16}", GEMMA4_PROCESSOR,
     PILLOW_BICUBIC, add_gemma4_keys},
    {"gemma4_unified", "gemma4uv", LAYOUT_GEMMA4_UNIFIED, "{\"mm_embed_dim\":3840,\"patch_size\":16}", GEMMA4_PROCESSOR,
     PILLOW_BICUBIC, add_gemma4_keys},
    {"qwen3_5", "qwen3vl_merger", LAYOUT_QWEN35, QWEN35_DEFAULTS, "{" HALVES "}", PILLOW_BICUBIC, add_qwen35_keys},
    {"qwen3_5_moe", "qwen3vl_merger", LAYOUT_QWEN35, QWEN35_DEFAULTS, "{" HALVES "}", PILLOW_BICUBIC, add_qwen35_keys},
};

static const tower_kind *find_kind(checkpoint *c, const json_t *whole)
{
    bool has_tower = json_is_object(json_object_get(whole, "vision_config"));
    for (size_t i = 0; has_tower && i < COUNT_OF(kinds); i++)
        if (config_is(whole, "model_type", kinds[i].model_type))
            return &kinds[i];
    const char *type = json_string_value(json_object_get(whole, "model_type"));
    if (has_tower)
        checkpoint_fail(c, HEARTH_UNSUPPORTED,
                        "Hearth runs the image encoders of Gemma 3, Gemma 4 and Qwen3.5, not of '%.40s'",
                        type ? type : "");
    else
        checkpoint_fail(c, HEARTH_INVALID, "config.json has no vision_config, so the model has no image encoder");
    return NULL;
}

static json_t *read_optional(checkpoint *c, const char *folder, const char *name)
{
    char *path = c->failed ? NULL : file_join(folder, name, c->err);
    bool exists = path && file_exists(path);
    json_t *content = exists ? checkpoint_read_json(folder, name, c->err) : NULL;
    c->failed = !path || (exists && !content);
    free(path);
    return content;
}

/* Newer checkpoints keep the settings of all their processors in one file. */
static json_t *read_processor(checkpoint *c, const char *folder, const tower_kind *kind)
{
    json_t *all = read_optional(c, folder, "processor_config.json"), *nested = json_object_get(all, "image_processor");
    json_t *own = nested ? NULL : read_optional(c, folder, "preprocessor_config.json");
    json_t *processor = config_with_defaults(c, kind->processor_defaults, nested ? nested : own);
    json_decref(all);
    json_decref(own);
    return processor;
}

static void add_channels(checkpoint *c, const json_t *processor, const char *field, const char *name, float neutral)
{
    bool is_used = !json_is_false(config_field(processor, "do_normalize"));
    float values[CHANNELS];
    for (size_t i = 0; i < CHANNELS; i++) {
        const json_t *item = json_array_get(config_field(processor, field), i);
        if (is_used && !(json_is_number(item) && fabs(json_number_value(item)) < 1e6))
            checkpoint_fail(c, HEARTH_INVALID, "the image processor's %s is not a list of three numbers", field);
        values[i] = is_used && !c->failed ? (float)json_number_value(item) : neutral;
    }
    checkpoint_put_key(
        c, (source_key){.name = name, .type = KEY_F32, .is_array = true, .count = CHANNELS, .items = values});
}

static void refuse_what_differs(checkpoint *c, const tower_kind *kind, const json_t *processor)
{
    static const char *const activations[] = {"hidden_act", "hidden_activation"};
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        if (config_field(c->config, activations[i]) && !config_is(c->config, activations[i], "gelu_pytorch_tanh"))
            checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: the image encoder's %s is not gelu_pytorch_tanh",
                            activations[i]);
    if (config_count_in(c, processor, "resample", kind->filter) != kind->filter)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "the image processor's resample is not %d", kind->filter);
    if (json_is_false(config_field(processor, "do_resize")) || json_is_false(config_field(processor, "do_rescale")) ||
        fabs(255 * config_number_in(c, processor, "rescale_factor", 1.0 / 255) - 1) > 1e-6)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "the image processor has to resize, and to rescale by 1/255");
}

static void add_keys(checkpoint *c, const tower_kind *kind, const settings *s)
{
    static const key_rule rope_keys[] = {{"rope_theta", "vision.rope.freq_base", KEY_F32}, {0}};
    refuse_what_differs(c, kind, s->processor);
    checkpoint_set_general(c, "general.architecture", "clip");
    checkpoint_set_text(c, "projector_type", kind->projector_type);
    checkpoint_copy_fields(c, c->config, common_keys);
    checkpoint_copy_fields(c, config_field(c->config, "rope_parameters"), rope_keys);
    add_channels(c, s->processor, "image_mean", "clip.vision.image_mean", 0);
    add_channels(c, s->processor, "image_std", "clip.vision.image_std", 1);
    kind->add_keys(c, s);
}

static void fill(checkpoint *c, const char *folder, json_t *whole)
{
    const tower_kind *kind = find_kind(c, whole);
    if (!kind)
        return;
    c->config = config_with_defaults(c, kind->defaults, json_object_get(whole, "vision_config"));
    json_t *processor = read_processor(c, folder, kind);
    add_keys(c, kind, &(settings){whole, processor});
    json_decref(processor);
    c->failed = c->failed || !checkpoint_open_tensors(c, folder);
    if (!c->failed)
        checkpoint_add_tower_tensors(c, kind->layout);
}

source *checkpoint_open_tower(const char *folder, error *err)
{
    static const checkpoint_family family = {.architecture = "clip"};
    json_t *whole = checkpoint_read_json(folder, "config.json", err);
    checkpoint c = {.out = whole ? source_new(err) : NULL, .family = &family, .err = err};
    if (c.out)
        fill(&c, folder, whole);
    if (c.failed) {
        source_close(c.out);
        c.out = NULL;
    }
    json_decref(c.config);
    json_decref(whole);
    return c.out;
}

bool checkpoint_has_tower(const char *folder)
{
    json_t *whole = file_is_folder(folder) ? checkpoint_read_json(folder, "config.json", &(error){0}) : NULL;
    bool found = json_is_object(json_object_get(whole, "vision_config"));
    json_decref(whole);
    return found;
}
