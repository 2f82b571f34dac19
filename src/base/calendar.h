/* The local date and time. Any thread may ask. */
#pragma once

#include <stddef.h>
#include <time.h>

/* glibc's strftime: the length of the text, or 0 if it does not fit. */
size_t calendar_format(char *text, size_t capacity, const char *format, time_t moment);
