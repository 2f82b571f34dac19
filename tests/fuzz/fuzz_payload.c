/* Any bytes as JSON that needs mending, as a data URL, and as EXIF data. The input counts as taken if it is JSON. */
#include "fuzz/fuzz.h"

#include "media/orientation.h"
#include "server/api/image_data.h"
#include "text/json.h"

static void check_writing(const json_t *value, void (*write)(bytes *out, const json_t *value))
{
    bytes text = {0};
    write(&text, value);
    json_t *back = json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(back, value));
    json_decref(back);
    bytes_free(&text);
}

/* Mending changes nothing that Jansson takes as it is, and what it gives can be written and read back. */
static bool check_json(key_text text, error *err)
{
    json_t *value = json_parse(text.data, text.length, err);
    json_t *strict = json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(!strict || json_equal(strict, value) || text.length > JSON_NESTING_LIMIT ||
            memchr(text.data, 0, text.length));
    json_t *unmended = json_read(text.data, text.length, (json_rules){0}, NULL);
    REQUIRE(unmended ? json_equal(unmended, value) : !strict || !value);
    json_decref(unmended);
    if (value) {
        check_writing(value, json_write);
        check_writing(value, json_write_spaced);
    }
    json_decref(strict);
    json_decref(value);
    return value;
}

static void check_string(key_text text)
{
    json_t *mended = json_from_bytes(text.data, text.length), *strict = json_stringn(text.data, text.length);
    bytes quoted = {0};
    json_write_string(&quoted, text.data, text.length);
    json_t *back = json_loadb(quoted.data, quoted.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(back, mended) && (!strict || json_equal(strict, mended)));
    json_decref(back);
    json_decref(strict);
    json_decref(mended);
    bytes_free(&quoted);
}

static bool read_url(key_text text, bytes *file)
{
    error err = {0};
    json_t *url = json_from_bytes(text.data, text.length);
    bool ok = fuzz_check(image_data_read(url, text.length % 2, file, &err), &err);
    json_decref(url);
    return ok;
}

static void check_urls(key_text text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    bytes file = {0}, url = {0};
    read_url(text, &file);
    bytes_free(&file);

    bytes_append_text(&url, "data:image/png;base64,");
    const uint8_t *data = (const uint8_t *)text.data;
    for (size_t bit = 0; bit < 8 * text.length; bit += 6) {
        unsigned pair = (unsigned)data[bit / 8] << 8 | (bit / 8 + 1 < text.length ? data[bit / 8 + 1] : 0);
        bytes_append(&url, &digits[pair >> (10 - bit % 8) & 63], 1);
    }
    REQUIRE(read_url((key_text){url.data, url.length}, &file));
    REQUIRE(file.length == text.length && !memcmp(file.data, text.data, text.length));
    bytes_free(&file);
    bytes_free(&url);
}

bool fuzz_one(key_text input, error *err)
{
    char *copy = exact_copy(input, false);
    key_text text = {copy, input.length};
    int orientation = orientation_from_exif((const uint8_t *)copy, input.length);
    REQUIRE(orientation >= 1 && orientation <= 8);
    check_urls(text);
    check_string(text);
    bool is_taken = check_json(text, err) || orientation != ORIENTATION_UPRIGHT;
    free(copy);
    return is_taken;
}

void fuzz_seeds(seed_sink *take)
{
    static const char little[] = "Exif\0\0II*\0\10\0\0\0\2\0\0\1\3\0\1\0\0\0\7\0\0\0\22\1\3\0\1\0\0\0\6\0\0\0";
    static const char big[] = "MM\0*\0\0\0\10\0\1\1\22\0\4\0\0\0\1\0\0\0\3";
    static const char broken[] = "\xef\xbb\xbf{\"a\xff\": \"\xe6\x97 \xed\xa0\x80\"}";
    take((key_text){little, sizeof little - 1});
    take((key_text){big, sizeof big - 1});
    take((key_text){broken, sizeof broken - 1});
}
