#include "server/api/fields.h"

#include "base/common.h"

#include <limits.h>
#include <math.h>
#include <string.h>

json_t *field_get(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool value_is_whole(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
}

bool value_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           !strcmp(json_string_value(value), text);
}

bool field_bool(const json_t *object, const char *name, bool *out, error *err)
{
    const json_t *value = field_get(object, name);
    if (value && !json_is_boolean(value))
        return FAIL(err, HEARTH_INVALID, "'%s' must be true or false", name);
    if (value)
        *out = json_is_true(value);
    return true;
}

bool field_int(const json_t *object, const char *name, int least, int *out, error *err)
{
    const json_t *value = field_get(object, name);
    if (value && (!value_is_whole(value) || json_number_value(value) < least))
        return FAIL(err, HEARTH_INVALID, "'%s' must be a whole number, %d or more", name, least);
    if (value)
        *out = (int)MIN(json_number_value(value), INT_MAX);
    return true;
}

bool field_float(const json_t *object, const char *name, double least, double most, float *out, error *err)
{
    const json_t *value = field_get(object, name);
    if (value && (!json_is_number(value) || json_number_value(value) < least || json_number_value(value) > most))
        return FAIL(err, HEARTH_INVALID, "'%s' must be a number from %g to %g", name, least, most);
    if (value)
        *out = (float)json_number_value(value);
    return true;
}

bool field_of_type(const json_t *object, const char *name, json_type type, json_t **out, error *err)
{
    json_t *value = field_get(object, name);
    if (value && json_typeof(value) != type)
        return FAIL(err, HEARTH_INVALID, "'%s' must be %s", name,
                    type == JSON_STRING  ? "a string"
                    : type == JSON_ARRAY ? "an array"
                                         : "an object");
    if (value)
        *out = value;
    return true;
}

static bool is_at_most_zero(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) <= 0;
}

static bool is_negative(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) < 0;
}

static bool is_one(const json_t *value)
{
    return json_number_value(value) == 1;
}

static bool is_off(const json_t *value)
{
    return json_is_false(value) || is_at_most_zero(value);
}

static bool is_empty(const json_t *value)
{
    return value_is_text(value, "") || (json_is_array(value) && !json_array_size(value));
}

static bool is_never_neutral(const json_t *value)
{
    (void)value;
    return false;
}

static bool is_plain_text(const json_t *format)
{
    const json_t *type = field_get(format, "type");
    return json_is_object(format) && (!type || value_is_text(type, "text"));
}

static bool is_none(const json_t *value)
{
    return value_is_text(value, "none");
}

static bool is_text_only(const json_t *modalities)
{
    return json_array_size(modalities) == 1 && value_is_text(json_array_get(modalities, 0), "text");
}

static const struct {
    const char *name;
    bool (*is_neutral)(const json_t *value);
    const char *neutral;
} unsupported[] = {
    {"n", is_one, "1"},
    {"n_cmpl", is_one, "1"},
    {"grammar", is_empty, "empty"},
    {"json_schema", is_never_neutral, "null"},
    {"response_format", is_plain_text, "of type text"},
    {"functions", is_empty, "empty"},
    {"dry_multiplier", is_at_most_zero, "0"},
    {"xtc_probability", is_at_most_zero, "0"},
    {"top_n_sigma", is_at_most_zero, "0 or less"},
    {"dynatemp_range", is_at_most_zero, "0"},
    {"mirostat", is_at_most_zero, "0"},
    {"adaptive_target", is_negative, "below 0"},
    {"min_keep", is_at_most_zero, "0"},
    {"banned_strings", is_empty, "empty"},
    {"n_probs", is_at_most_zero, "0"},
    {"logprobs", is_off, "false"},
    {"top_logprobs", is_at_most_zero, "0"},
    {"n_indent", is_at_most_zero, "0"},
    {"t_max_predict_ms", is_at_most_zero, "0"},
    {"lora", is_empty, "empty"},
    {"image_data", is_empty, "empty"},
    {"modalities", is_text_only, "[\"text\"]"},
    {"response_fields", is_empty, "empty"},
    {"return_progress", is_off, "false"},
    {"reasoning_format", is_none, "none"},
    {"thinking_budget_tokens", is_negative, "-1"},
    {"reasoning_budget_tokens", is_negative, "-1"},
};

bool fields_check_supported(const json_t *request, error *err)
{
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const json_t *value = field_get(request, unsupported[i].name);
        if (value && !unsupported[i].is_neutral(value))
            return FAIL(err, HEARTH_UNSUPPORTED, "'%s' is not supported unless it is %s", unsupported[i].name,
                        unsupported[i].neutral);
    }
    return true;
}
