#include "server/api/fields.h"

#include "base/common.h"
#include "text/json.h"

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

bool field_int_up_to(const json_t *object, const char *name, int least, int most, int *out, error *err)
{
    return (field_int(object, name, least, out, NULL) && *out <= most) ||
           FAIL(err, HEARTH_INVALID, "'%s' must be a whole number from %d to %d", name, least, most);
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

bool field_required(const json_t *object, const char *name, json_type type, json_t **out, error *err)
{
    *out = NULL;
    return field_of_type(object, name, type, out, err) && (*out || FAIL(err, HEARTH_INVALID, "'%s' is required", name));
}

static bool is_plain_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

bool field_text(const json_t *object, const char *name, const char **out, error *err)
{
    const json_t *value = field_get(object, name);
    if (value && !is_plain_text(value))
        return FAIL(err, HEARTH_INVALID, "'%s' must be a string without a NUL", name);
    if (value)
        *out = json_string_value(value);
    return true;
}

bool field_copy(const json_t *object, const char *name, arena *memory, const char **out, error *err)
{
    const char *text = NULL;
    return field_text(object, name, &text, err) &&
           (!text || (*out = arena_text(memory, text, strlen(text))) || FAIL_NO_MEMORY(err));
}

bool field_choice(const json_t *object, const char *name, const char *choices, const char **out, error *err)
{
    const json_t *value = field_get(object, name);
    for (const char *at = choices; is_plain_text(value) && *at;) {
        size_t length = strcspn(at, "|");
        if (length == json_string_length(value) && !memcmp(at, json_string_value(value), length))
            return field_text(object, name, out, err);
        at += length + (at[length] == '|');
    }
    return !value || FAIL(err, HEARTH_INVALID, "'%s' must be one of %s", name, choices);
}

bool field_texts(const json_t *object, const char *name, int most, arena *memory, server_texts *out, error *err)
{
    const json_t *value = field_get(object, name);
    if (!value)
        return true;
    size_t count = json_is_array(value) ? json_array_size(value) : 1, total_bytes = 0, most_bytes = 64 * (size_t)most;
    const char **items = (const char **)arena_alloc(memory, MIN(count, (size_t)most) + 1, sizeof *items);
    if (!items)
        return FAIL_NO_MEMORY(err);
    *out = (server_texts){.items = items};
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        size_t length = json_string_length(item);
        if (!is_plain_text(item))
            return FAIL(err, HEARTH_INVALID, "'%s' must be a string or an array of strings, without a NUL", name);
        if (count > (size_t)most || (total_bytes += length) > most_bytes)
            return FAIL(err, HEARTH_INVALID, "'%s' may hold up to %d strings, of %zu bytes in all", name, most,
                        most_bytes);
        if (length && !(items[out->count++] = arena_text(memory, json_string_value(item), length)))
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

bool field_refuse(const json_t *object, const char *name, error *err)
{
    const json_t *value = field_get(object, name);
    return !value || json_is_false(value) || value_is_text(value, "") ||
           (json_is_array(value) && !json_array_size(value)) ||
           FAIL(err, HEARTH_UNSUPPORTED, "'%s' is not supported", name);
}

bool field_within(const char *name, error *err)
{
    error_prefix(err, "'%s'", name);
    return false;
}

bool field_within_item(const char *name, size_t index, error *err)
{
    error_prefix(err, "'%s'[%zu]", name, index);
    return false;
}

bool text_keep(bytes *text, arena *memory, const char **out, error *err)
{
    *out = text->failed ? NULL : arena_text(memory, text->length ? text->data : "", text->length);
    bytes_free(text);
    return *out || FAIL_NO_MEMORY(err);
}

bool value_keep(const json_t *value, arena *memory, const char **out, error *err)
{
    bytes text = {0};
    json_write(&text, value);
    return text_keep(&text, memory, out, err);
}
