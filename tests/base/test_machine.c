#include "base/machine.h"

#include "base/calendar.h"
#include "support/unit.h"

#include <float.h>

static void memory_comes_zeroed_and_aligned(void **state)
{
    (void)state;
    const size_t size = (4 << 20) + 1;
    char *huge = machine_allocate(size, PAGES_HUGE), *sparse = machine_allocate(size, PAGES_SPARSE);
    assert_true(huge && sparse && (uintptr_t)huge % 4096 == 0);
    assert_int_equal(huge[0] | huge[size - 1] | sparse[0] | sparse[size - 1], 0);
    machine_free(huge, size);
    machine_free(sparse, size);
    char *growing = machine_allocate(size, PAGES_GROWING);
    assert_true(growing && (uintptr_t)growing % 4096 == 0 && !growing[size - 1]);
    machine_free(growing, size);
    assert_null(machine_allocate(SIZE_MAX - 5, PAGES_HUGE));
    assert_null(machine_allocate((size_t)1 << 60, PAGES_SPARSE));
}

static void subnormals_are_flushed_while_asked(void **state)
{
    (void)state;
#if !defined(__x86_64__)
    skip();
#endif
    volatile float least = FLT_MIN;
    assert_false(machine_flush_subnormals(true));
    volatile float flushed = least / 3;
    assert_true(machine_flush_subnormals(false));
    assert_true(flushed == 0 && least / 3 > 0);
}

static void this_computer_has_cores_memory_and_names(void **state)
{
    (void)state;
    machine_resources r = machine_survey("");
    assert_true(r.cores >= 1 && r.available_bytes > 0 && r.available_bytes <= r.total_bytes);
    char cpu[128] = "", system[128] = "";
    machine_cpu_name(cpu, sizeof cpu);
    machine_system_name(system, sizeof system);
    assert_true(*cpu && *cpu != ' ' && strpbrk(system, "123456789"));
}

static void dates_are_written_as_glibc_does(void **state)
{
    (void)state;
    time_t moment = mktime(&(struct tm){.tm_year = 124, .tm_mon = 6, .tm_mday = 7, .tm_hour = 9, .tm_isdst = -1});
    const char *cases[][2] = {
        {"%d %b %Y, %A", "07 Jul 2024, Sunday"},      {"%F %T|%D|%R", "2024-07-07 09:00:00|07/07/24|09:00"},
        {"%B %-d|%e|%-M|%_m|%u", "July 7| 7|0| 7|7"}, {"%c", "Sun Jul  7 09:00:00 2024"},
        {"%Y年 100%% %q %", "2024年 100% %q %"},
    };
    char text[64];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(calendar_format(text, sizeof text, cases[i][0], moment), strlen(cases[i][1]));
        assert_string_equal(text, cases[i][1]);
    }
    assert_int_equal(calendar_format(text, 4, "%Y", moment), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_comes_zeroed_and_aligned),
        cmocka_unit_test(subnormals_are_flushed_while_asked),
        cmocka_unit_test(this_computer_has_cores_memory_and_names),
        cmocka_unit_test(dates_are_written_as_glibc_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
