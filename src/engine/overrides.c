/* Keys that the user sets in place of the file's. */
#include "engine/engine.h"

#include "base/real.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef union scalar {
    int64_t integer;
    double real;
    uint8_t truth;
    key_text text;
} scalar;

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool parse_scalar(const char *typed, key_type *type, scalar *out)
{
    const char *integer = after(typed, "int:"), *real = after(typed, "float:");
    const char *truth = after(typed, "bool:"), *text = after(typed, "str:");
    if (integer) {
        char *end;
        errno = 0;
        *type = KEY_I64;
        out->integer = strtoll(integer, &end, 10);
        return end > integer && !*end && !errno;
    }
    if (real) {
        const char *end;
        *type = KEY_F64;
        out->real = real_read(real, &end);
        return end > real && !*end && isfinite(out->real);
    }
    if (truth) {
        *type = KEY_BOOL;
        out->truth = strcmp(truth, "true") == 0;
        return out->truth || strcmp(truth, "false") == 0;
    }
    *type = KEY_TEXT;
    out->text = (key_text){.data = text, .length = text ? strlen(text) : 0};
    return text != NULL;
}

bool engine_override_key(source *file, const char *override, error *err)
{
    const char *equals = strchr(override, '=');
    scalar item;
    source_key key = {.count = 1, .items = &item};
    if (!equals || equals == override || !parse_scalar(equals + 1, &key.type, &item))
        return FAIL(err, HEARTH_INVALID,
                    "the override \"%s\" is not KEY=TYPE:VALUE, with a value of the type int, float, bool or str",
                    override);
    bytes name = {0};
    bytes_append(&name, override, (size_t)(equals - override));
    key.name = name.data;
    bool set = name.failed ? FAIL_NO_MEMORY(err) : source_set_key(file, &key, err);
    bytes_free(&name);
    return set;
}
