#include "base/win32/wide.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

enum { SHORT_PATH_UNITS = MAX_PATH - 12 }; /* a folder must leave room for an 8.3 name */

static void *allocate(size_t count, size_t unit_bytes)
{
    void *room = count ? malloc(count * unit_bytes) : NULL;
    if (count && !room)
        SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return room;
}

wchar_t *wide_text(const char *text)
{
    int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = allocate((size_t)count, sizeof *wide);
    if (wide)
        MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    return wide;
}

char *narrow_text(const wchar_t *text)
{
    int count = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *narrow = allocate((size_t)count, 1);
    if (narrow)
        WideCharToMultiByte(CP_UTF8, 0, text, -1, narrow, count, NULL, NULL);
    return narrow;
}

void wide_free(wchar_t *text)
{
    DWORD code = GetLastError();
    free(text);
    SetLastError(code);
}

/* `path` has room for the longer prefix. */
static void mark_as_long(wchar_t *path)
{
    bool is_network = path[0] == '\\' && path[1] == '\\';
    if (is_network && (path[2] == '?' || path[2] == '.') && path[3] == '\\')
        return;
    const wchar_t *prefix = is_network ? L"\\\\?\\UNC" : L"\\\\?\\", *rest = path + is_network;
    wmemmove(path + wcslen(prefix), rest, wcslen(rest) + 1);
    wmemcpy(path, prefix, wcslen(prefix));
}

wchar_t *wide_path(const char *path)
{
    enum { PREFIX_UNITS = 8 };
    if (!*path) {
        SetLastError(ERROR_PATH_NOT_FOUND);
        return NULL;
    }
    wchar_t *given = wide_text(path);
    DWORD room = given ? GetFullPathNameW(given, 0, NULL, NULL) : 0;
    wchar_t *full = allocate(room ? room + PREFIX_UNITS : 0, sizeof *full);
    DWORD length = full ? GetFullPathNameW(given, room, full, NULL) : 0;
    wide_free(given);
    if (!length || length >= room) {
        wide_free(full);
        return NULL;
    }
    if (length >= SHORT_PATH_UNITS)
        mark_as_long(full);
    return full;
}
