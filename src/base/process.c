#include "base/process.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool seen;

static void note(int signal_number)
{
    (void)signal_number;
    seen = true;
}

static void handle(int signal_number, bool caught)
{
    struct sigaction action = {.sa_handler = caught ? note : SIG_DFL, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(signal_number, &action, NULL);
}

void interrupt_catch(interrupt_kinds kinds)
{
    seen = false;
    handle(SIGINT, kinds != CATCH_NOTHING);
    handle(SIGTERM, kinds == CATCH_CTRL_C_AND_TERMINATE);
}

bool interrupt_seen(void)
{
    return seen;
}

void interrupt_wait(int64_t timeout_us)
{
    /* The signal usually cuts the sleep short; the limit covers one that another thread takes. */
    enum { LONGEST_MS = 250 };
    if (!seen)
        poll(NULL, 0, timeout_us < 0 || timeout_us / 1000 > LONGEST_MS ? LONGEST_MS : (int)(timeout_us / 1000));
}

bool stream_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}
