#include "base/environment.h"

#include "base/system.h"
#include "base/win32/wide.h"

#include <stdlib.h>
#include <string.h>
#include <windows.h>

/* Each value that was ever asked for, once. */
typedef struct kept_value {
    struct kept_value *older;
    char text[];
} kept_value;

static kept_value *newest; /* under system_lock */

static const char *keep(const char *text)
{
    system_lock();
    kept_value *v = newest;
    while (v && strcmp(v->text, text) != 0)
        v = v->older;
    size_t size = strlen(text) + 1;
    if (!v && (v = malloc(sizeof *v + size))) {
        memcpy(v->text, text, size);
        v->older = newest;
        newest = v;
    }
    system_unlock();
    return v ? v->text : NULL;
}

const char *environment_get(const char *name)
{
    wchar_t *wide_name = wide_text(name);
    DWORD room = wide_name ? GetEnvironmentVariableW(wide_name, NULL, 0) : 0;
    wchar_t *wide = room ? calloc(room, sizeof *wide) : NULL;
    char *text = wide && GetEnvironmentVariableW(wide_name, wide, room) < room ? narrow_text(wide) : NULL;
    const char *value = text ? keep(text) : NULL;
    free(wide_name);
    free(wide);
    free(text);
    return value;
}

const char *environment_home(void)
{
    const char *home = environment_get("USERPROFILE");
    return home && *home ? home : NULL;
}

bool system_caches(const char **parent, const char **below, error *err)
{
    *parent = environment_get("LOCALAPPDATA");
    *below = "";
    return (*parent && **parent) || FAIL(err, HEARTH_IO, "LOCALAPPDATA is not set");
}
