/* The names that a server on a LAN answers to. The Python tests listen only on loopback. */
#include "base/common.h"
#include "server/access.h"
#include "support/unit.h"

static const server_options everywhere = {.host = "0.0.0.0"};

static void lan_names_need_a_server_on_the_lan(void **state)
{
    (void)state;
    static const char *const hosts[] = {"nas",     "nas:8080",      "NAS.Local:8080",
                                        "nas.lan", "nas.home.arpa", "a.b.internal"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        assert_true(access_check_host(&everywhere, false, &(caller){.host = hosts[i]}, NULL));
        assert_false(access_check_host(&everywhere, true, &(caller){.host = hosts[i]}, NULL));
    }
}

static void public_and_malformed_names_are_refused(void **state)
{
    (void)state;
    static const char *const hosts[] = {"example.com", "nas.local.example.com", "example.plan", "", ":80", "nas:80x"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        assert_false(access_check_host(&everywhere, false, &(caller){.host = hosts[i]}, NULL));
}

static void only_the_server_s_own_page_may_call_from_the_lan(void **state)
{
    (void)state;
    assert_true(access_check_origin(&everywhere, &(caller){.host = "nas:8080", .origin = "http://nas:8080"}, NULL));
    assert_false(access_check_origin(&everywhere, &(caller){.host = "nas:8080", .origin = "http://nas:80"}, NULL));
    assert_false(access_check_origin(&everywhere, &(caller){.host = "nas:8080", .origin = "http://tv:8080"}, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lan_names_need_a_server_on_the_lan),
        cmocka_unit_test(public_and_malformed_names_are_refused),
        cmocka_unit_test(only_the_server_s_own_page_may_call_from_the_lan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
