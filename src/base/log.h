/* One-line messages for the person running the program. Any thread may log. */
#pragma once

#include "base/error.h"

typedef enum { LOG_DEBUG, LOG_INFO, LOG_NOTICE } log_level;

typedef void log_sink(int level, const char *line, void *context);

/* Call before other threads start. Without a sink, lines of `least` and above go to standard error. */
void log_configure(log_level least, log_sink *sink, void *context);

PRINTF_LIKE(2) void log_line(log_level level, const char *format, ...);

/* Turns control characters into spaces, so that outside text cannot forge a line or drive a terminal. */
void log_flatten(char *text);
