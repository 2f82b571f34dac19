/* The local date and time. Any thread may ask. */
#pragma once

#include <stddef.h>

/* strftime for the present moment: the length of the text, or 0 if it does not fit. */
size_t calendar_format_now(char *text, size_t capacity, const char *format);
