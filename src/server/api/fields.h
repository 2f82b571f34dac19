/* A request's fields, by type. One that is absent or null leaves `out` as it is. A wrong one fails, by its name. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* NULL for a null too. */
json_t *field_get(const json_t *object, const char *name);

bool field_bool(const json_t *object, const char *name, bool *out, error *err);

/* 3.0 counts as whole. A number past what `out` can hold becomes the nearest that it can. */
bool field_int(const json_t *object, const char *name, int least, int *out, error *err);
bool field_float(const json_t *object, const char *name, double least, double most, float *out, error *err);

/* `type` is JSON_STRING, JSON_ARRAY or JSON_OBJECT. */
bool field_of_type(const json_t *object, const char *name, json_type type, json_t **out, error *err);

bool value_is_whole(const json_t *value);

/* Whether it is a string of exactly this text. */
bool value_is_text(const json_t *value, const char *text);

/* Fails for a known field that would change the reply in a way that Hearth does not support. */
bool fields_check_supported(const json_t *request, error *err);
