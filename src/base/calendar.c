#include "base/calendar.h"

#include <time.h>

size_t calendar_format_now(char *text, size_t capacity, const char *format)
{
    time_t now = time(NULL);
    struct tm local;
    return localtime_r(&now, &local) ? strftime(text, capacity, format, &local) : 0;
}
