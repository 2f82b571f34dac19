#include "base/calendar.h"

size_t calendar_format(char *text, size_t capacity, const char *format, time_t moment)
{
    struct tm local;
    return localtime_r(&moment, &local) ? strftime(text, capacity, format, &local) : 0;
}
