/* Failures. A call that can fail returns false or NULL and fills the caller's `error`. */
#pragma once

#include "hearth.h"

#include <stdbool.h>

#if defined(_WIN32) && !defined(__clang__) /* there GCC takes "printf" to mean Microsoft's, which Hearth does not use  \
                                            */
#define PRINTF_LIKE(format_index) __attribute__((format(gnu_printf, format_index, format_index + 1)))
#else
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, format_index + 1)))
#endif

typedef hearth_error error;

/* Control characters in the message become spaces, so that text from a file stays one line. `err` may be NULL. */
PRINTF_LIKE(3) void error_set(error *err, hearth_status status, const char *format, ...);

/* Puts "CONTEXT: " in front of the message. */
PRINTF_LIKE(2) void error_prefix(error *err, const char *format, ...);

/* error_set as an expression that is false: `return FAIL(err, HEARTH_INVALID, "...")`. */
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define FAIL_NO_MEMORY(err) FAIL(err, HEARTH_NO_MEMORY, "out of memory")
