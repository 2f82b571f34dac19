#include "base/real.h"

#include "base/common.h"
#include "support/unit.h"

#include <math.h>
#include <string.h>

static void reads_a_number_and_no_more(void **state)
{
    (void)state;
    static const struct {
        const char *text, *rest;
        double value;
    } cases[] = {
        {"3,1", ",1", 3},
        {" -0.125/", "/", -0.125},
        {"+.5", "", 0.5},
        {"2.", "", 2},
        {"1.1E-6", "", 1.1e-6},
        {"1e+", "e+", 1},
        {"1e99999999999999999999", "", INFINITY},
        {"0.1e-99999999999999999999", "", 0},
        {" .", " .", 0},
        {"nan", "nan", 0},
        {"", "", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *end;
        assert_true(real_read(cases[i].text, &end) == cases[i].value);
        assert_string_equal(end, cases[i].rest);
    }
    char digits[66] = {0};
    const char *end;
    real_read(memset(digits, '1', 65), &end);
    assert_ptr_equal(end, digits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_a_number_and_no_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
