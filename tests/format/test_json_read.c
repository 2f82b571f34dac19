/* What the readers of files rely on. tests/text/test_json.c has the rest. */
#include "format/json_read.h"

#include "base/common.h"
#include "support/unit.h"

#include <float.h>

static error err;

static json_t *read_text(const char *text)
{
    return json_read(text, strlen(text), (json_rules){0}, &err);
}

static void bad_text_is_refused_where_it_stands(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[\n\"a\xff\"]", "line 2, column 3: expected UTF-8"},
        {"\"\\ud83d\"", "a whole surrogate pair"},
        {"{\"\\u0000\": 1}", "a key without a NUL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(read_text(cases[i][0]));
        assert_contains(err.message, cases[i][1]);
    }
}

static void escapes_become_utf8_of_each_length(void **state)
{
    (void)state;
    json_t *text = read_text("\"\\u007f\\u0080\\u07ff\\u0800\\uffff\\ud800\\udc00\\udbff\\udfff\"");
    assert_string_equal(json_string_value(text),
                        "\x7f\xc2\x80\xdf\xbf\xe0\xa0\x80\xef\xbf\xbf\xf0\x90\x80\x80\xf4\x8f\xbf\xbf");
    json_decref(text);
}

static void reals_are_rounded_once(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"0.1", 0.1},
        {"-12.345E+2", -1234.5},
        {"9007199254740993.0000000000000000001", 9007199254740994.0},
        {"1000000000000000019884624838656", 1e30},
        {"0.00000000000000000000001e23", 1},
        {"1.5e-99999999999999999999", 0},
        {"1.5e99999999999999999999", DBL_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *real = read_text(cases[i].text);
        assert_true(json_is_real(real) && json_real_value(real) == cases[i].value);
        json_decref(real);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_text_is_refused_where_it_stands),
        cmocka_unit_test(escapes_become_utf8_of_each_length),
        cmocka_unit_test(reals_are_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
