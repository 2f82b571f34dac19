#include "base/module.h"

#include "base/file.h"
#include "base/system.h"
#include "base/win32/wide.h"

#include <windows.h>

bool module_folder(char *folder, size_t capacity, error *err)
{
    enum { LONGEST_PATH_UNITS = 32768 };
    wchar_t path[LONGEST_PATH_UNITS];
    if (!GetModuleFileNameW(NULL, path, LONGEST_PATH_UNITS) ||
        !WideCharToMultiByte(CP_UTF8, 0, path, -1, folder, (int)capacity, NULL, NULL))
        return system_fail(err, "find", "the executable");
    size_t name_at = (size_t)(file_name_of(folder) - folder);
    if (!name_at)
        return FAIL(err, HEARTH_IO, "cannot find the executable's folder in %s", folder);
    folder[name_at - 1] = 0;
    return true;
}

/* A bare name is looked for beside the program and in the system's folder, never in the working folder. */
static HMODULE load(const char *path)
{
    bool is_bare = file_name_of(path) == path;
    wchar_t *wide = is_bare ? wide_text(path) : wide_path(path);
    if (!wide)
        return NULL;
    DWORD before;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &before); /* no dialog for a damaged file */
    HMODULE library =
        LoadLibraryExW(wide, NULL, is_bare ? LOAD_LIBRARY_SEARCH_DEFAULT_DIRS : LOAD_WITH_ALTERED_SEARCH_PATH);
    DWORD code = GetLastError();
    SetThreadErrorMode(before, NULL);
    wide_free(wide);
    SetLastError(code);
    return library;
}

const void *module_load(const char *path, const char *symbol, error *err)
{
    HMODULE library = load(path);
    if (!library) {
        system_fail(err, "load", path);
        return NULL;
    }
    const void *address = (const void *)GetProcAddress(library, symbol);
    if (!address) {
        error_set(err, HEARTH_INVALID, "%s does not export %s", path, symbol);
        FreeLibrary(library);
    }
    return address;
}
