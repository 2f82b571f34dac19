#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static struct {
    log_level least;
    log_sink *sink;
    void *context;
} config = {.least = LOG_INFO};

void log_configure(log_level least, log_sink *sink, void *context)
{
    config.least = least;
    config.sink = sink;
    config.context = context;
}

void log_flatten(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < 0x20 || *text == 0x7f)
            *text = ' ';
}

void log_line(log_level level, const char *format, ...)
{
    if (level < config.least)
        return;
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log_flatten(line);
    if (config.sink) {
        config.sink((int)level, line, config.context);
    } else {
        fprintf(stderr, "hearth: %s\n", line);
        fflush(stderr);
    }
}
