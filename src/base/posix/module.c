#include "base/module.h"

#include "base/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The path stays valid until `*line` is freed. dladdr would give the name that the file was opened by, which may be
 * relative to an earlier working folder. */
static char *find_own_file(FILE *maps, char **line)
{
    uintptr_t here = (uintptr_t)find_own_file;
    for (size_t capacity = 0; getline(line, &capacity, maps) > 0;) {
        char *rest;
        if (strtoumax(*line, &rest, 16) <= here && here < strtoumax(rest + 1, &rest, 16))
            return strchr(rest, '/');
    }
    return NULL;
}

static bool name_folder(const char *file, char *folder, size_t capacity, error *err)
{
    const char *name = file_name_of(file);
    int length = (int)(name - file) - 1;
    if ((size_t)snprintf(folder, capacity, "%.*s/hearth", length, file) >= capacity)
        return FAIL(err, HEARTH_IO, "cannot find Hearth's own folder: %s", strerror(ENAMETOOLONG));
    if (strncmp(name, "libhearth.so", strlen("libhearth.so")) != 0 || !file_is_folder(folder))
        folder[length] = 0;
    return true;
}

bool module_folder(char *folder, size_t capacity, error *err)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return FAIL(err, HEARTH_IO, "cannot find Hearth's own folder in /proc/self/maps: %s", strerror(errno));
    char *line = NULL;
    const char *file = find_own_file(maps, &line);
    bool found = file ? name_folder(file, folder, capacity, err)
                      : FAIL(err, HEARTH_IO, "cannot find Hearth's own folder in /proc/self/maps");
    free(line);
    fclose(maps);
    return found;
}

const void *module_load(const char *path, const char *symbol, error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        error_set(err, HEARTH_IO, "%s", dlerror());
        return NULL;
    }
    const void *address = dlsym(library, symbol);
    if (!address) {
        error_set(err, HEARTH_INVALID, "%s does not export %s", path, symbol);
        dlclose(library);
    }
    return address;
}
