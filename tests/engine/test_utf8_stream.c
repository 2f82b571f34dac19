#include "support/unit.h"

#include "base/common.h"
#include "engine/utf8_stream.h"

#define BAD "\xef\xbf\xbd"

static void utf8_is_mended_wherever_it_is_split(void **unused)
{
    (void)unused;
    const char *const cases[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf0\x9f\x94\xa5\xf4\x8f\xbf\xbf",
         "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x94\xa5\xf4\x8f\xbf\xbf"},
        {"\xc0\xaf\xe0\x80\xbf", BAD BAD BAD BAD BAD},
        {"\xed\xa0\x80", BAD BAD BAD},
        {"\xf4\x90\x80\x80\xf0\x8f", BAD BAD BAD BAD BAD BAD},
        {"\xe1\x80\xe2\xf0\x91\x92\xf1\xbf!", BAD BAD BAD BAD "!"},
        {"!\xf0\x9f\x94", "!" BAD},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t cut = 0, length = strlen(cases[i][0]); cut <= length; cut++) {
            bytes out = {0};
            size_t used = utf8_stream_take(cases[i][0], cut, false, &out);
            assert_int_equal(utf8_stream_take(cases[i][0] + used, length - used, true, &out), length - used);
            assert_string_equal(out.data, cases[i][1]);
            bytes_free(&out);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_mended_wherever_it_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
