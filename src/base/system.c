#include "base/system.h"

bool system_fail(error *err, const char *verb, const char *path)
{
    int code = system_code();
    return FAIL(err, system_cause_of(code) == CAUSE_NO_MEMORY ? HEARTH_NO_MEMORY : HEARTH_IO, "cannot %s %s: %s", verb,
                path, system_explain(code).text);
}
