#include "base/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

bool module_folder(char *folder, size_t capacity, error *err)
{
    ssize_t length = readlink("/proc/self/exe", folder, capacity);
    if (length < 0 || (size_t)length == capacity)
        return FAIL(err, HEARTH_IO, "cannot find the executable: %s", strerror(length < 0 ? errno : ENAMETOOLONG));
    folder[length] = 0;
    char *slash = strrchr(folder, '/');
    if (!slash)
        return FAIL(err, HEARTH_IO, "cannot find the executable's folder in %s", folder);
    *slash = 0;
    return true;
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
