/* Ctrl-C at the moments when it cannot cut a read short by itself. A read that misses it never ends. */
#include "base/process.h"
#include "support/unit.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

static void a_read_that_begins_after_ctrl_c_fails(void **state)
{
    (void)state;
    int silent[2];
    assert_int_equal(pipe(silent), 0);
    assert_int_equal(dup2(silent[0], STDIN_FILENO), STDIN_FILENO);
    interrupt_catch(CATCH_CTRL_C_IN_READ);
    raise(SIGINT);
    assert_true(interrupt_seen());
    assert_int_equal(stream_next_input(), EOF);
    interrupt_catch(CATCH_NOTHING);
}

static void later_waits_are_left_alone(void **state)
{
    (void)state;
    interrupt_catch(CATCH_CTRL_C_IN_READ);
    raise(SIGINT);
    interrupt_catch(CATCH_CTRL_C);
    assert_false(interrupt_seen());
    raise(SIGINT);
    assert_int_equal(poll(NULL, 0, 1200), 0);
    interrupt_catch(CATCH_NOTHING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_that_begins_after_ctrl_c_fails),
        cmocka_unit_test(later_waits_are_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
