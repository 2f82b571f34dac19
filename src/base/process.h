/* The process's arguments, signals and terminal. For programs: the library itself never installs a handler. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* For the start of `main`. Afterwards the arguments are UTF-8, the standard streams pass bytes as they are, and a
 * terminal shows them as UTF-8. Standard error may have a buffer, so flush it. False if memory is short. */
bool process_start(int *argc, char ***argv);

typedef enum {
    CATCH_NOTHING,
    CATCH_CTRL_C,
    CATCH_CTRL_C_IN_READ,       /* it also makes a read fail that is waiting, or begins later */
    CATCH_CTRL_C_AND_TERMINATE, /* on Windows, Ctrl-Break and the closing of the console */
} interrupt_kinds;

/* Notes the next such signal instead of ending the process, and forgets earlier ones. A second one ends it. */
void interrupt_catch(interrupt_kinds kinds);
bool interrupt_seen(void);

/* Sleeps until interrupt_seen, but may return early. A negative time means no limit. */
void interrupt_wait(int64_t timeout_us);

/* getchar, but what is typed arrives as UTF-8. */
int stream_next_input(void);

bool stream_is_terminal(FILE *stream);

/* A terminal that takes escapes for colours and the like, unless NO_COLOR forbids them. */
bool stream_has_styles(FILE *stream);
