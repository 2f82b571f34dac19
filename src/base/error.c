#include "base/error.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(error *err, hearth_status status, const char *format, ...)
{
    if (!err)
        return;
    error fresh = {.status = status}; /* an argument may point into `err` */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    log_flatten(fresh.message);
    *err = fresh;
}

void error_prefix(error *err, const char *format, ...)
{
    if (!err)
        return;
    char context[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_set(err, err->status, "%s: %s", context, err->message);
}
