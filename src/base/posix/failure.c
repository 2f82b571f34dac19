#include "base/system.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int system_code(void)
{
    return errno;
}

system_cause system_cause_of(int code)
{
    switch (code) {
    case ENOMEM:
        return CAUSE_NO_MEMORY;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return CAUSE_NO_ROOM;
    case ENOENT:
        return CAUSE_MISSING;
    case EWOULDBLOCK:
        return CAUSE_LOCKED;
    case EINVAL:
    case EFAULT:
        return CAUSE_NO_DIRECT;
    default:
        return CAUSE_OTHER;
    }
}

system_text system_explain(int code)
{
    system_text out;
    snprintf(out.text, sizeof out.text, "%s", strerror(code));
    return out;
}
