/* A request's fields, by type. One that is absent or null leaves `out` as it is. A wrong one fails, by its name. */
#pragma once

#include "base/arena.h"
#include "server/api/defaults.h"

/* NULL for a null too. */
json_t *field_get(const json_t *object, const char *name);

bool field_bool(const json_t *object, const char *name, bool *out, error *err);

/* 3.0 counts as whole. A number past what `out` can hold becomes the nearest that it can. */
bool field_int(const json_t *object, const char *name, int least, int *out, error *err);
bool field_int_up_to(const json_t *object, const char *name, int least, int most, int *out, error *err);
bool field_float(const json_t *object, const char *name, double least, double most, float *out, error *err);

/* `type` is JSON_STRING, JSON_ARRAY or JSON_OBJECT. The second fails if the field is absent. */
bool field_of_type(const json_t *object, const char *name, json_type type, json_t **out, error *err);
bool field_required(const json_t *object, const char *name, json_type type, json_t **out, error *err);

/* A string without a NUL, which stays the object's. */
bool field_text(const json_t *object, const char *name, const char **out, error *err);

/* The same, copied. */
bool field_copy(const json_t *object, const char *name, arena *memory, const char **out, error *err);

/* One of `choices`, which are between '|'. */
bool field_choice(const json_t *object, const char *name, const char *choices, const char **out, error *err);

/* A string or an array of up to `most` of them, with 64 bytes for each on average. Copies all but the empty ones. */
bool field_texts(const json_t *object, const char *name, int most, arena *memory, server_texts *out, error *err);

/* Fails if the field is there, with a value other than false or an empty one. */
bool field_refuse(const json_t *object, const char *name, error *err);

/* Puts the object's name in front of the error of one of its fields: `return read(...) || field_within("a", err)`. */
bool field_within(const char *name, error *err);
bool field_within_item(const char *name, size_t index, error *err);

bool value_is_whole(const json_t *value);

/* Whether it is a string of exactly this text. */
bool value_is_text(const json_t *value, const char *text);

/* Frees `text`, and gives a copy that lives in the arena. */
bool text_keep(bytes *text, arena *memory, const char **out, error *err);

/* A value as JSON text, in the arena. */
bool value_keep(const json_t *value, arena *memory, const char **out, error *err);
