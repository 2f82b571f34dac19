/* LeRobot saves the steps before and after its policy as two lists, with each one's statistics in a file beside it. */
#include "base/file.h"
#include "base/log.h"
#include "format/checkpoint_pi05.h"

#include <stdio.h>
#include <string.h>

#define STATE_FEATURE "observation.state"

typedef struct pipeline {
    checkpoint *checkpoint;
    const char *folder;
    int state_size, action_size;
    bool has_statistics; /* of the state */
    const json_t *renames;
} pipeline;

static int feature_size(checkpoint *c, const char *list, const char *name, int padded)
{
    const json_t *feature = config_field(config_field(c->config, list), name);
    double size = feature ? json_number_value(json_array_get(config_field(feature, "shape"), 0)) : padded;
    if (size >= 1 && size <= padded)
        return (int)size;
    checkpoint_fail(c, HEARTH_INVALID, "config.json: %s must have from 1 to %d values", name, padded);
    return 1;
}

static void read_statistic(checkpoint *c, const safetensors *file, const char *feature, const char *statistic, int size,
                           float *values)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s", feature, statistic);
    const safetensor *t = safetensors_find(file, name);
    if (t && t->is_float && t->count == (size_t)size)
        quant_describe(t->type)->decode(t->data, values, t->count);
    else
        checkpoint_fail(c, HEARTH_INVALID, "the statistics lack %s as %d floats", name, size);
}

static bool mentions(const safetensors *file, const char *feature)
{
    size_t length = strlen(feature);
    for (size_t i = 0; file && i < safetensors_count(file); i++) {
        const char *name = safetensors_at(file, i)->name;
        if (strncmp(name, feature, length) == 0 && strrchr(name, '.') == name + length)
            return true;
    }
    return false;
}

static void read_scaling(checkpoint *c, const safetensors *file, const json_t *settings, bool of_state,
                         robot_scaling *s)
{
    static const struct {
        const char *mode, *first, *second;
    } modes[] = {
        {"MEAN_STD", "mean", "std"},
        {"MIN_MAX", "min", "max"},
        {"QUANTILES", "q01", "q99"},
        {"QUANTILE10", "q10", "q90"},
    };
    const json_t *map = config_field(settings, "norm_map");
    const char *kind = of_state ? "STATE" : "ACTION", *feature = of_state ? STATE_FEATURE : "action";
    float epsilon = (float)config_number_in(c, settings, "eps", 1e-8);
    for (size_t m = 0; m < COUNT_OF(modes); m++) {
        if (!config_is(map, kind, modes[m].mode))
            continue;
        read_statistic(c, file, feature, modes[m].first, s->size, s->base);
        read_statistic(c, file, feature, modes[m].second, s->size, s->unit);
        bool is_range = m > 0;
        s->shift = is_range;
        for (int i = 0; i < s->size; i++) {
            float range = s->unit[i] - s->base[i];
            s->unit[i] = is_range ? (range == 0 ? epsilon : range) / 2 : s->unit[i] + (of_state ? epsilon : 0);
        }
        return;
    }
    checkpoint_fail(c, HEARTH_UNSUPPORTED, "the normalization of %s is of an unknown kind", feature);
}

static bool is_scaled(const json_t *settings, const char *kind)
{
    const json_t *map = config_field(settings, "norm_map");
    return config_field(map, kind) && !config_is(map, kind, "IDENTITY");
}

static void add_scaling(pipeline *p, const json_t *step, bool of_state)
{
    checkpoint *c = p->checkpoint;
    const json_t *settings = config_field(step, "config");
    const char *name = json_string_value(config_field(step, "state_file")), *part = of_state ? "state" : "action";
    if (of_state && (is_scaled(settings, "VISUAL") || config_field(settings, "normalize_observation_keys")))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "normalizing images, or only chosen observations, is not supported");
    if (name && strpbrk(name, "/\\"))
        checkpoint_fail(c, HEARTH_INVALID, "the state_file %.80s is not in this folder", name);
    if (c->failed || !is_scaled(settings, of_state ? "STATE" : "ACTION"))
        return;
    safetensors *file = name ? safetensors_open_file(p->folder, name, c->err) : NULL;
    c->failed = name && !file;
    if (mentions(file, of_state ? STATE_FEATURE : "action")) {
        robot_scaling scaling = {.size = of_state ? p->state_size : p->action_size};
        read_scaling(c, file, settings, of_state, &scaling);
        checkpoint_set_scaling(c, part, &scaling);
        p->has_statistics |= of_state;
    } else if (!c->failed) {
        log_line(LOG_NOTICE, "the policy has no statistics of the %s, which so stays in the network's units", part);
    }
    safetensors_close(file);
}

static char lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

static bool holds(const char *text, const char *part)
{
    for (; text && part && *part && *text; text++) {
        size_t same = 0;
        while (part[same] && lower(text[same]) == lower(part[same]))
            same++;
        if (!part[same])
            return true;
    }
    return false;
}

static void add_relative_actions(const pipeline *p, const json_t *settings)
{
    const json_t *names = config_field(settings, "action_names"), *exempt = config_field(settings, "exclude_joints");
    int32_t relative[MOST_ROBOT_VALUES];
    for (int i = 0; i < p->action_size; i++) {
        const char *name = json_string_value(json_array_get(names, (size_t)i));
        relative[i] = true;
        for (size_t j = 0; j < json_array_size(exempt); j++)
            relative[i] &= !holds(name, json_string_value(json_array_get(exempt, j)));
    }
    checkpoint_set_counts(p->checkpoint, POLICY_RELATIVE_KEY, relative, p->action_size);
}

static void read_step(pipeline *p, const json_t *step)
{
    static const char *const without_effect[] = {"to_batch_processor", "device_processor", "absolute_actions_processor",
                                                 "pi05_prepare_state_tokenizer_processor_step"};
    checkpoint *c = p->checkpoint;
    const json_t *settings = config_field(step, "config");
    const char *name = json_string_value(config_field(step, config_field(step, "class") ? "class" : "registry_name"));
    name = name ? name : "without a name";
    for (size_t i = 0; i < COUNT_OF(without_effect); i++)
        if (strcmp(name, without_effect[i]) == 0)
            return;
    if (strcmp(name, "rename_observations_processor") == 0) {
        p->renames = config_field(settings, "rename_map");
    } else if (strcmp(name, "normalizer_processor") == 0 || strcmp(name, "unnormalizer_processor") == 0) {
        add_scaling(p, step, name[0] == 'n');
    } else if (strcmp(name, "tokenizer_processor") == 0) {
        checkpoint_set_count(c, POLICY_TEXT_KEY, config_count_in(c, settings, "max_length", 200));
    } else if (strcmp(name, "relative_actions_processor") == 0 || strcmp(name, "delta_actions_processor") == 0) {
        if (json_is_true(config_field(settings, "enabled")))
            add_relative_actions(p, settings);
    } else {
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "the policy's processor has the step %.100s, which Hearth lacks", name);
    }
}

/* The caller releases the result. */
static json_t *read_steps(pipeline *p, const char *name)
{
    checkpoint *c = p->checkpoint;
    json_t *file = c->failed ? NULL : checkpoint_read_json(p->folder, name, c->err);
    const json_t *steps = config_field(file, "steps");
    c->failed = !file;
    if (!json_is_array(steps))
        checkpoint_fail(c, HEARTH_INVALID, "%s has no steps", name);
    for (size_t i = 0; i < json_array_size(steps); i++)
        read_step(p, json_array_get(steps, i));
    return file;
}

/* What the robot calls a camera, if the policy was trained to call it otherwise. */
static const char *robot_name(const pipeline *p, const char *feature)
{
    static const char start[] = "observation.images.";
    json_t *renames = (json_t *)p->renames;
    const char *name = feature;
    for (void *at = json_object_iter(renames); at; at = json_object_iter_next(renames, at))
        if (config_is(renames, json_object_iter_key(at), feature))
            name = json_object_iter_key(at);
    return strncmp(name, start, strlen(start)) == 0 ? name + strlen(start) : name;
}

static void add_cameras(const pipeline *p)
{
    checkpoint *c = p->checkpoint;
    json_t *features = json_object_get(c->config, "input_features");
    const char *names[POLICY_MOST_CAMERAS];
    int count = 0;
    for (void *at = json_object_iter(features); at; at = json_object_iter_next(features, at)) {
        const char *name = robot_name(p, json_object_iter_key(at));
        if (!config_is(json_object_iter_value(at), "type", "VISUAL") || strstr(name, "empty_camera_"))
            continue;
        if (count < POLICY_MOST_CAMERAS)
            names[count] = name;
        count++;
    }
    if (count >= 1 && count <= POLICY_MOST_CAMERAS)
        checkpoint_set_cameras(c, names, count);
    else
        checkpoint_fail(c, HEARTH_INVALID, "config.json: input_features has %d cameras, not from 1 to %d", count,
                        POLICY_MOST_CAMERAS);
}

void checkpoint_add_lerobot(checkpoint *c, const char *folder, int padded)
{
    if (config_flag(c, "use_visual_memory") || config_flag(c, "use_proprioceptive_memory"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: a memory of earlier observations is not supported");
    if (json_is_true(config_field(config_field(c->config, "rtc_config"), "enabled")))
        log_line(LOG_NOTICE, "rtc_config has no effect: no chunk is guided by the one before it");
    checkpoint_set_count(c, POLICY_CHUNK_KEY, config_count_in(c, c->config, "chunk_size", 50));
    checkpoint_set_count(c, POLICY_STEPS_KEY, config_count_in(c, c->config, "num_inference_steps", 10));
    checkpoint_set_count(c, POLICY_TEXT_KEY, config_count_in(c, c->config, "tokenizer_max_length", 200));
    checkpoint_set_periods(c, config_number_in(c, c->config, "min_period", 4e-3),
                           config_number_in(c, c->config, "max_period", 4));
    checkpoint_set_flag(c, POLICY_ANTIALIAS_KEY, false);
    checkpoint_set_flag(c, POLICY_STATE_IN_PROMPT_KEY, true);

    pipeline p = {.checkpoint = c,
                  .folder = folder,
                  .state_size = feature_size(c, "input_features", STATE_FEATURE, padded),
                  .action_size = feature_size(c, "output_features", "action", padded)};
    json_t *before = read_steps(&p, "policy_preprocessor.json"), *after = read_steps(&p, "policy_postprocessor.json");
    add_cameras(&p);
    checkpoint_set_count(c, "state" POLICY_SIZE_KEY, p.state_size);
    checkpoint_set_count(c, "action" POLICY_SIZE_KEY, p.action_size);
    /* A base model has the padded size, and no robot. */
    checkpoint_set_count(c, POLICY_LEAST_STATE_KEY, p.has_statistics || p.state_size < padded ? p.state_size : 1);
    json_decref(before);
    json_decref(after);
}
