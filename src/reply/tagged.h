/* Turns arguments in NOTATION_TAGS into a JSON object as they arrive. */
#pragma once

#include "reply/formats.h"
#include "reply/literal.h"

/* Set the first two fields and zero the rest. */
typedef struct tagged {
    const call_format *format;
    const json_t *key_types; /* an object: the schema types of each argument that the tool declares */
    enum { AT_KEY, AT_VALUE, IN_UNKNOWN, IN_STRING, IN_LITERAL, AT_VALUE_END } place;
    bool has_key;
    unsigned types;
    size_t searched_bytes; /* of a value that is held back, since only its end will show its type */
    literal nested;
} tagged;

/* As literal_read. */
match tagged_read(tagged *t, cursor *c, bytes *out);
