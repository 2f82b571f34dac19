#include "base/process.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_bool seen, ends_reads;
static sem_t noted; /* which a handler may post, on whichever thread it runs */

bool process_start(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    return true;
}

static void prepare_noted(void)
{
    sem_init(&noted, 0, 0);
}

/* A signal cuts short only a read that has begun, on the thread that takes it. So alarms follow, until the next
 * interrupt_catch. */
static void ring_again(int signal_number)
{
    (void)signal_number;
    if (seen && ends_reads)
        alarm(1);
}

static void note(int signal_number)
{
    seen = true;
    sem_post(&noted);
    ring_again(signal_number);
}

static void handle(int signal_number, void (*handler)(int), int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigemptyset(&action.sa_mask);
    sigaction(signal_number, &action, NULL);
}

void interrupt_catch(interrupt_kinds kinds)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    pthread_once(&prepared, prepare_noted);
    seen = false;
    if (atomic_exchange(&ends_reads, kinds == CATCH_CTRL_C_IN_READ))
        alarm(0);
    if (ends_reads)
        handle(SIGALRM, ring_again, 0);
    handle(SIGINT, kinds != CATCH_NOTHING ? note : SIG_DFL, SA_RESETHAND | (ends_reads ? 0 : SA_RESTART));
    handle(SIGTERM, kinds == CATCH_CTRL_C_AND_TERMINATE ? note : SIG_DFL, SA_RESETHAND | SA_RESTART);
}

bool interrupt_seen(void)
{
    return seen;
}

void interrupt_wait(int64_t timeout_us)
{
    /* The signal usually cuts a timed sleep short; the limit covers one that another thread takes. */
    enum { LONGEST_MS = 250 };
    if (!seen && timeout_us < 0)
        sem_wait(&noted);
    else if (!seen)
        poll(NULL, 0, timeout_us / 1000 > LONGEST_MS ? LONGEST_MS : (int)(timeout_us / 1000));
}

int stream_next_input(void)
{
    return getchar();
}

bool stream_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}

bool stream_has_styles(FILE *stream)
{
    const char *kind = getenv("TERM"), *forbidden = getenv("NO_COLOR");
    return stream_is_terminal(stream) && kind && strcmp(kind, "dumb") != 0 && !(forbidden && *forbidden);
}
