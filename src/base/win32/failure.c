#include "base/win32/failure.h"

#include "base/system.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <winsock2.h>

/* The common failures are told in the C library's words, as on other systems. */
static const struct known {
    DWORD code;
    system_cause cause;
    int as_errno;
} known[] = {
    {ERROR_FILE_NOT_FOUND, CAUSE_MISSING, ENOENT},
    {ERROR_PATH_NOT_FOUND, CAUSE_MISSING, ENOENT},
    {ERROR_ACCESS_DENIED, CAUSE_OTHER, EACCES},
    {ERROR_ALREADY_EXISTS, CAUSE_OTHER, EEXIST},
    {ERROR_IS_FOLDER, CAUSE_OTHER, EISDIR},
    {ERROR_DISK_FULL, CAUSE_NO_ROOM, ENOSPC},
    {ERROR_HANDLE_DISK_FULL, CAUSE_NO_ROOM, ENOSPC},
    {ERROR_OVER_QUOTA, CAUSE_NO_ROOM},
    {ERROR_FILE_TOO_LARGE, CAUSE_NO_ROOM},
    {ERROR_NOT_ENOUGH_MEMORY, CAUSE_NO_MEMORY},
    {ERROR_OUTOFMEMORY, CAUSE_NO_MEMORY},
    {ERROR_COMMITMENT_LIMIT, CAUSE_NO_MEMORY},
    {ERROR_LOCK_VIOLATION, CAUSE_LOCKED},
    {ERROR_INVALID_PARAMETER, CAUSE_NO_DIRECT},
    {ERROR_NOACCESS, CAUSE_NO_DIRECT},
    {ERROR_INVALID_USER_BUFFER, CAUSE_NO_DIRECT},
};

static struct known find(int code)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].code == (DWORD)code)
            return known[i];
    return (struct known){0};
}

int system_code(void)
{
    int code = (int)GetLastError();
    return code > 0 ? code : ERROR_GEN_FAILURE;
}

system_cause system_cause_of(int code)
{
    return find(code).cause;
}

system_text system_explain(int code)
{
    system_text out = {0};
    const char *words = find(code).as_errno ? strerror(find(code).as_errno) : NULL;
    if (code == WSAEADDRINUSE)
        words = "Address already in use";
    if (words) {
        snprintf(out.text, sizeof out.text, "%s", words);
        return out;
    }
    wchar_t wide[512];
    DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    int length = (int)FormatMessageW(flags, NULL, (DWORD)code, 0, wide, COUNT_OF(wide), NULL);
    while (length && wcschr(L" .\r\n", wide[length - 1]))
        length--;
    if (!length || !WideCharToMultiByte(CP_UTF8, 0, wide, length, out.text, sizeof out.text - 1, NULL, NULL))
        snprintf(out.text, sizeof out.text, "Windows error %d", code);
    return out;
}
