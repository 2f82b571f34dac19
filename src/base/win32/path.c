/* Files by name. */
#include "base/file.h"
#include "base/private_file.h"
#include "base/shared_file.h"
#include "base/system.h"
#include "base/win32/file_time.h"
#include "base/win32/wide.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { LONGEST_PAUSE_MS = 256 };

bool path_make_folder(const char *path)
{
    wchar_t *wide = wide_path(path);
    bool ok = wide && CreateDirectoryW(wide, NULL);
    wide_free(wide);
    return ok;
}

/* Windows replaces no file that is open, and virus scanners and indexers open new ones for a moment. */
static bool move(const wchar_t *from, const wchar_t *to)
{
    for (DWORD pause_ms = 1; !MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING); pause_ms *= 2) {
        DWORD code = GetLastError();
        if (pause_ms > LONGEST_PAUSE_MS || (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION))
            return false;
        Sleep(pause_ms);
    }
    return true;
}

bool path_rename(const char *path, const char *new_path)
{
    wchar_t *from = wide_path(path), *to = from ? wide_path(new_path) : NULL;
    bool ok = to && move(from, to);
    wide_free(from);
    wide_free(to);
    return ok;
}

bool path_remove(const char *path)
{
    wchar_t *wide = wide_path(path);
    bool ok = wide && DeleteFileW(wide);
    wide_free(wide);
    return ok;
}

/* It takes Developer Mode or a privilege. Wine claims success and makes nothing. */
static bool link_symbolically(const wchar_t *path, const char *target)
{
    wchar_t *relative = wide_text(target);
    for (wchar_t *at = relative; at && *at; at++)
        *at = *at == '/' ? '\\' : *at;
    bool ok = relative && CreateSymbolicLinkW(path, relative, SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE) &&
              GetFileAttributesW(path) != INVALID_FILE_ATTRIBUTES;
    wide_free(relative);
    return ok;
}

bool path_link(const char *path, const char *target)
{
    bytes joined = {0};
    bytes_format(&joined, "%.*s%s", (int)(file_name_of(path) - path), path, target);
    if (joined.failed) {
        SetLastError(ERROR_NOT_ENOUGH_MEMORY);
        return false;
    }
    wchar_t *link = wide_path(path), *file = link ? wide_path(joined.data) : NULL;
    bytes_free(&joined);
    bool ok = file && (link_symbolically(link, target) || CreateHardLinkW(link, file, NULL) || move(file, link));
    wide_free(link);
    wide_free(file);
    return ok;
}

FILE *file_open_stream(const char *path, const char *mode)
{
    wchar_t *wide = wide_path(path), *wide_mode = wide_text(mode);
    errno = EINVAL;
    FILE *stream = wide && wide_mode ? _wfopen(wide, wide_mode) : NULL;
    free(wide);
    free(wide_mode);
    return stream;
}

/* The path with a separator at its end, as a network share must be named. */
static wchar_t *wide_inside(const char *folder, const char *name)
{
    char *path = file_join(folder, name, NULL);
    wchar_t *wide = path ? wide_path(path) : NULL;
    free(path);
    return wide;
}

uint64_t private_folder_free_bytes(const char *path)
{
    wchar_t *wide = wide_inside(path, "");
    ULARGE_INTEGER left;
    bool known = wide && GetDiskFreeSpaceExW(wide, &left, NULL, NULL);
    wide_free(wide);
    return known ? left.QuadPart : 0;
}

void private_file_touch(const char *path)
{
    wchar_t *wide = wide_path(path);
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file =
        wide ? CreateFileW(wide, FILE_WRITE_ATTRIBUTES, sharing, NULL, OPEN_EXISTING, 0, NULL) : INVALID_HANDLE_VALUE;
    wide_free(wide);
    if (file == INVALID_HANDLE_VALUE)
        return;
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    SetFileTime(file, NULL, NULL, &now);
    CloseHandle(file);
}

static HANDLE begin_listing(const char *folder, WIN32_FIND_DATAW *first)
{
    wchar_t *pattern = *folder ? wide_inside(folder, "*") : NULL;
    HANDLE listing = pattern ? FindFirstFileExW(pattern, FindExInfoBasic, first, FindExSearchNameMatch, NULL, 0)
                             : INVALID_HANDLE_VALUE;
    wide_free(pattern);
    return listing;
}

void shared_file_list(const char *folder, bool (*visit)(const char *name, void *context), void *context)
{
    WIN32_FIND_DATAW entry;
    HANDLE listing = begin_listing(folder, &entry);
    if (listing == INVALID_HANDLE_VALUE)
        return;
    for (bool more = true; more;) {
        char *name = narrow_text(entry.cFileName);
        more = name && (!strcmp(name, ".") || !strcmp(name, "..") || visit(name, context)) &&
               FindNextFileW(listing, &entry);
        free(name);
    }
    FindClose(listing);
}

void private_folder_list(const char *folder, void (*visit)(const file_entry *file, void *context), void *context)
{
    WIN32_FIND_DATAW entry;
    HANDLE listing = begin_listing(folder, &entry);
    if (listing == INVALID_HANDLE_VALUE)
        return;
    do {
        char *name = entry.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? NULL : narrow_text(entry.cFileName);
        uint64_t byte_count = (uint64_t)entry.nFileSizeHigh << 32 | entry.nFileSizeLow;
        if (name)
            visit(&(file_entry){name, byte_count, ns_since_1970(entry.ftLastWriteTime)}, context);
        free(name);
    } while (FindNextFileW(listing, &entry));
    FindClose(listing);
}
