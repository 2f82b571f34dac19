#include "server/api/image_data.h"

#include <ctype.h>
#include <string.h>

/* In either alphabet; -1 for what is no digit. */
static int digit_value(char c)
{
    return c >= 'A' && c <= 'Z'   ? c - 'A'
           : c >= 'a' && c <= 'z' ? c - 'a' + 26
           : c >= '0' && c <= '9' ? c - '0' + 52
           : c == '+' || c == '-' ? 62
           : c == '/' || c == '_' ? 63
                                  : -1;
}

/* Lines may be wrapped, and the padding may lack. */
static bool read_base64(const char *text, size_t length, bytes *out, error *err)
{
    int8_t values[256];
    for (int c = 0; c < 256; c++)
        values[c] = (int8_t)digit_value((char)c);
    if (!bytes_extend(out, length / 4 * 3 + 3))
        return FAIL_NO_MEMORY(err);
    size_t count = 0;
    uint32_t bits = 0;
    bool has_ended = false;
    for (size_t i = 0, held = 0; i < length; i++) {
        uint8_t c = (uint8_t)text[i];
        if (values[c] >= 0 && !has_ended) {
            bits = bits << 6 | (uint32_t)values[c];
            held += 6;
            out->data[count] = (char)(bits >> held % 8);
            count += held / 8;
            held %= 8;
        } else if (c == '=') {
            has_ended = true;
        } else if (!isspace(c)) {
            return FAIL(err, HEARTH_INVALID, "the image is not valid base64, at character %zu", i + 1);
        }
    }
    bytes_truncate(out, count);
    return true;
}

/* In any letter case. */
static bool starts_with(const char *text, const char *start)
{
    while (*start && tolower((uint8_t)*text++) == *start)
        start++;
    return !*start;
}

bool image_data_read(const json_t *text, bool must_be_url, bytes *file, error *err)
{
    static const char encoding[] = ";base64,";
    if (!json_is_string(text))
        return FAIL(err, HEARTH_INVALID, "an image must be given as a string");
    const char *start = json_string_value(text), *end = start + json_string_length(text);
    if (starts_with(start, "data:")) {
        size_t head = strcspn(start, ",") + 1;
        if (head < strlen(encoding) || !starts_with(start + head - strlen(encoding), encoding))
            return FAIL(err, HEARTH_INVALID, "a data URL must have the form data:image/png;base64,DATA");
        start += head;
    } else if (must_be_url || strchr(start, ':')) {
        return FAIL(err, HEARTH_UNSUPPORTED,
                    "the server fetches no address and reads no file: send the image as a data URL, "
                    "data:image/png;base64,DATA");
    }
    return read_base64(start, (size_t)(end - start), file, err);
}
