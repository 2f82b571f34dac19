#include "support/unit.h"

#include "base/common.h"
#include "base/random.h"
#include "text/json.h"

#include <math.h>
#include <stdlib.h>

#define BAD "\xef\xbf\xbd"

static void mends_what_clients_send(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\xef\xbb\xbf {\"b\": [1, 7.6, null],\r\n\"a\": true}", "{\"b\":[1,7.6,null],\"a\":true}"},
        {"\"a\\ud83d\"", "\"a" BAD "\""},
        {"\"\\ude00\\ud83d\\ud83d\\ude00\"", "\"" BAD BAD "\xf0\x9f\x98\x80\""},
        {"\"\\\\ud83d\"", "\"\\\\ud83d\""},
        {"\"x\xe4\xb8 \xff\xed\xa0\x80\"", "\"x" BAD " " BAD BAD BAD BAD "\""},
        {"{\"\\u0000\" : \"\\u0000\\n\\\"\"}", "{\"" BAD "\":\"\\u0000\\n\\\"\"}"},
        {"[9223372036854775807,-9223372036854775808]", "[9223372036854775807,-9223372036854775808]"},
        {"18446744073709551615", "1.8446744073709552e+19"},
        {"[-1e999,-Infinity,1e-999]", "[-1.7976931348623157e+308,-1.7976931348623157e+308,0.0]"},
        {"[0.0001,1e-5,1e15,1e16,-0.0,5e-324]", "[0.0001,1e-05,1000000000000000.0,1e+16,-0.0,5e-324]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        error err;
        json_t *value = json_parse(cases[i][0], strlen(cases[i][0]), &err);
        if (!value)
            fail_msg("%s: %s", cases[i][0], err.message);
        bytes out = {0};
        json_write(&out, value);
        assert_string_equal(out.data, cases[i][1]);
        bytes_free(&out);
        json_decref(value);
    }
}

static void refuses_every_truncation(void **state)
{
    (void)state;
    const char text[] = "{\"a\\ud83d\\ude00\\\\\": [-1.5e3, \"\xe4\xb8\xad\", Infinity]}";
    for (size_t length = 0; length < strlen(text); length++) {
        char *exact = memcpy(malloc(MAX(length, 1)), text, length);
        error err;
        assert_null(json_parse(exact, length, &err));
        assert_contains(err.message, "invalid JSON");
        free(exact);
    }
}

static void says_where_the_text_is_wrong(void **state)
{
    (void)state;
    const char text[] = "{\"a\": 1,\n \"\xc3\xa9\" 2}";
    error err;
    assert_null(json_parse(text, strlen(text), &err));
    assert_string_equal(err.message, "invalid JSON at line 2, column 6: expected ':'");
}

/* No change of three bytes or fewer makes a surrogate or a NUL, so only a huge number can need mending. */
static void agrees_with_jansson_on_changed_text(void **state)
{
    (void)state;
    const char whole[] = "{\"a\":[0,-12,3.5e+2,true,false,null,{},[]], \"b\\/\":\"x\\n\\u12aB\\\\\",\"a\":{\"\":1E-2}}";
    const char changes[] = "{}[]\",:\\/ \t\n0123-+.eEux";
    uint64_t seed = 1;
    int accepted = 0;
    for (int i = 0; i < 50000; i++) {
        char text[sizeof whole];
        memcpy(text, whole, sizeof whole);
        for (int n = 0; n <= i % 3; n++) {
            size_t place = random_bits(&seed) % strlen(whole);
            text[place] = changes[random_bits(&seed) % strlen(changes)];
        }
        json_error_t why;
        json_t *theirs = json_loads(text, JSON_DECODE_ANY, &why), *ours = json_parse(text, strlen(text), NULL);
        if (theirs ? !json_equal(ours, theirs) : ours && json_error_code(&why) != json_error_numeric_overflow)
            fail_msg("%s", text);
        accepted += ours != NULL;
        json_decref(theirs);
        json_decref(ours);
    }
    assert_in_range(accepted, 1000, 25000);
}

static void limits_nesting(void **state)
{
    (void)state;
    char text[2 * (JSON_NESTING_LIMIT + 1)];
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    error err;
    assert_null(json_parse(text, sizeof text, &err));
    assert_contains(err.message, "256 levels");
    json_t *value = json_parse(text + 1, sizeof text - 2, &err);
    assert_non_null(value);
    json_decref(value);
}

static void any_bytes_and_reals_read_back(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 5000; i++) {
        uint64_t bits = random_bits(&seed);
        double real;
        memcpy(&real, &bits, sizeof real);
        json_t *pair = json_pack("[of]", json_from_bytes((char *)&bits, sizeof bits), isfinite(real) ? real : 0);
        assert_non_null(pair);
        bytes out = {0};
        json_write(&out, pair);
        json_t *read = json_loads(out.data, JSON_ALLOW_NUL, NULL);
        assert_true(json_equal(read, pair));
        json_decref(read);
        json_decref(pair);
        bytes_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mends_what_clients_send),
        cmocka_unit_test(refuses_every_truncation),
        cmocka_unit_test(says_where_the_text_is_wrong),
        cmocka_unit_test(agrees_with_jansson_on_changed_text),
        cmocka_unit_test(limits_nesting),
        cmocka_unit_test(any_bytes_and_reals_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
