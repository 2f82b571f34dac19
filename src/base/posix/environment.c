#include "base/environment.h"

#include "base/system.h"

#include <stdlib.h>

const char *environment_get(const char *name)
{
    return getenv(name);
}

const char *environment_home(void)
{
    const char *home = getenv("HOME");
    return home && *home ? home : NULL;
}

bool system_caches(const char **parent, const char **below, error *err)
{
    const char *caches = getenv("XDG_CACHE_HOME");
    bool has_caches = caches && *caches == '/';
    *parent = has_caches ? caches : environment_home();
    *below = has_caches ? "" : ".cache";
    return *parent || FAIL(err, HEARTH_IO, "HOME is not set");
}
