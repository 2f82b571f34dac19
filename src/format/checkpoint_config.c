#include "format/checkpoint_parts.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_COUNT = 1 << 29 }; /* sums of a few still fit an int */

void checkpoint_fail(checkpoint *c, hearth_status status, const char *format, ...)
{
    if (c->failed)
        return;
    char message[sizeof c->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(c->err, status, "%s", message);
    c->failed = true;
}

/* ---- Fields ---- */

json_t *config_with_defaults(checkpoint *c, const char *defaults, json_t *given)
{
    json_t *object = json_read(defaults, strlen(defaults), (json_rules){0}, NULL);
    if (!object || (json_is_object(given) && json_object_update(object, given) != 0))
        checkpoint_fail(c, HEARTH_NO_MEMORY, "out of memory");
    return object;
}

const json_t *config_field(const json_t *object, const char *name)
{
    const json_t *field = json_object_get(object, name);
    return json_is_null(field) ? NULL : field;
}

double config_number_in(checkpoint *c, const json_t *object, const char *name, double fallback)
{
    const json_t *field = config_field(object, name);
    double number = json_number_value(field);
    if (json_is_number(field) && number >= 0 && number <= FLT_MAX)
        return number;
    if (field)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: %s is not a number from 0 up", name);
    return fallback;
}

int config_count_in(checkpoint *c, const json_t *object, const char *name, int fallback)
{
    double number = config_number_in(c, object, name, fallback);
    if (number <= MAX_COUNT && number == floor(number))
        return (int)number;
    checkpoint_fail(c, HEARTH_INVALID, "config.json: %s is not a whole number up to %d", name, MAX_COUNT);
    return fallback;
}

int config_count(checkpoint *c, const char *name)
{
    int count = config_count_in(c, c->config, name, 0);
    if (count == 0)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: %s is missing or 0", name);
    return MAX(count, 1);
}

bool config_is(const json_t *object, const char *name, const char *text)
{
    const char *found = json_string_value(config_field(object, name));
    return found && strcmp(found, text) == 0;
}

bool config_flag(const checkpoint *c, const char *name)
{
    return json_is_true(config_field(c->config, name));
}

bool config_layer_is(checkpoint *c, int layer, const char *type)
{
    const char *found = json_string_value(json_array_get(config_field(c->config, "layer_types"), (size_t)layer));
    if (!found)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: layer_types has no type for layer %d", layer);
    return found && strcmp(found, type) == 0;
}

const json_t *config_rope(const checkpoint *c)
{
    const json_t *rope = config_field(c->config, "rope_scaling");
    if (!rope)
        rope = config_field(c->config, "rope_parameters");
    const json_t *global = config_field(rope, "full_attention");
    return global ? global : rope;
}

/* ---- Keys ---- */

static void set_key(checkpoint *c, const char *name, source_key key)
{
    char full[128];
    snprintf(full, sizeof full, "%s.%s", c->family->architecture, name);
    key.name = full;
    checkpoint_put_key(c, key);
}

void checkpoint_set_count(checkpoint *c, const char *key, int count)
{
    set_key(c, key, (source_key){.type = KEY_U32, .count = 1, .items = &(uint32_t){(uint32_t)count}});
}

void checkpoint_set_number(checkpoint *c, const char *key, double number)
{
    set_key(c, key, (source_key){.type = KEY_F32, .count = 1, .items = &(float){(float)number}});
}

void checkpoint_set_flag(checkpoint *c, const char *key, bool flag)
{
    set_key(c, key, (source_key){.type = KEY_BOOL, .count = 1, .items = &(uint8_t){flag}});
}

void checkpoint_set_text(checkpoint *c, const char *key, const char *text)
{
    set_key(c, key, (source_key){.type = KEY_TEXT, .count = 1, .items = &(key_text){text, strlen(text)}});
}

void checkpoint_set_counts(checkpoint *c, const char *key, const int32_t *counts, int length)
{
    set_key(c, key, (source_key){.type = KEY_I32, .is_array = true, .count = (size_t)length, .items = counts});
}

void checkpoint_set_wide_counts(checkpoint *c, const char *key, const void *counts, size_t length)
{
    set_key(c, key, (source_key){.type = KEY_U64, .is_array = true, .count = length, .items = counts});
}

void checkpoint_set_layer_flags(checkpoint *c, const char *key, const char *type)
{
    uint8_t flags[CHECKPOINT_MAX_LAYERS + 1] = {0};
    size_t blocks = (size_t)c->layers + c->has_mtp_block;
    for (int layer = 0; layer < c->layers; layer++)
        flags[layer] = config_layer_is(c, layer, type);
    set_key(c, key, (source_key){.type = KEY_BOOL, .is_array = true, .count = blocks, .items = flags});
}

void checkpoint_copy_fields(checkpoint *c, const json_t *object, const key_rule *rules)
{
    for (const key_rule *rule = rules; rule && rule->field; rule++) {
        const json_t *field = config_field(object, rule->field);
        if (!field)
            continue;
        if (rule->type == KEY_U32)
            checkpoint_set_count(c, rule->key, config_count_in(c, object, rule->field, 0));
        else if (rule->type == KEY_F32)
            checkpoint_set_number(c, rule->key, config_number_in(c, object, rule->field, 0));
        else if (json_is_boolean(field))
            checkpoint_set_flag(c, rule->key, json_is_true(field));
        else
            checkpoint_fail(c, HEARTH_INVALID, "config.json: %s is neither true nor false", rule->field);
    }
}
