/* Makes one allocation or one read fail, on whichever thread, and watches for what is never given back.
 *
 * Allocations are those of Hearth and of its libraries, but not the C library's own: the heap, anonymous maps and
 * threads. Reads are Hearth's: opening a file or a folder, asking for an open file's size, reading it and mapping it.
 */
#pragma once

#include <stdbool.h>

typedef enum fault_kind { FAULT_ALLOCATION, FAULT_READ } fault_kind;

/* Lets `count` of that kind succeed, and fails the next. */
void inject_arm(fault_kind kind, long count);

/* Whether one has failed since. */
bool inject_disarm(void);

/* Prints the calls that led to the last failure. A signal handler may call it. */
void inject_explain(void);

/* Between these two, whatever is allocated, mapped or opened must be given back. The second says what was not. */
void inject_watch(void);
const char *inject_find_leak(void);
