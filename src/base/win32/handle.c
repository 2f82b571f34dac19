/* Open files. Others may read, write, rename and remove them meanwhile, as on POSIX. */
#include "base/file.h"
#include "base/system.h"
#include "base/win32/failure.h"
#include "base/win32/file_time.h"
#include "base/win32/owner.h"
#include "base/win32/wide.h"

enum { MOST_BYTES_AT_ONCE = 1 << 30 };

static handle create(const char *path, DWORD access, DWORD disposition, DWORD flags, SECURITY_DESCRIPTOR *security)
{
    wchar_t *wide = wide_path(path);
    if (!wide)
        return NO_HANDLE;
    SECURITY_ATTRIBUTES attributes = {sizeof attributes, security};
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file = CreateFileW(wide, access, sharing, &attributes, disposition, flags, NULL);
    wide_free(wide);
    return (handle)file;
}

static handle open_to_read(const char *path, DWORD flags)
{
    handle h = create(path, GENERIC_READ, OPEN_EXISTING, flags, NULL);
    if (h == NO_HANDLE && GetLastError() == ERROR_ACCESS_DENIED)
        SetLastError(file_is_folder(path) ? ERROR_IS_FOLDER : ERROR_ACCESS_DENIED);
    return h;
}

/* A network share may allow writing, but not the change of permissions that handle_keep_private would make. */
static handle open_new(const char *path, DWORD access)
{
    handle h = create(path, access | WRITE_DAC, CREATE_NEW, 0, NULL);
    return h == NO_HANDLE && GetLastError() == ERROR_ACCESS_DENIED ? create(path, access, CREATE_NEW, 0, NULL) : h;
}

static handle open_growing(const char *path)
{
    handle h = create(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, FILE_FLAG_OPEN_REPARSE_POINT, NULL);
    FILE_ATTRIBUTE_TAG_INFO kind;
    if (h == NO_HANDLE || !GetFileInformationByHandleEx((HANDLE)h, FileAttributeTagInfo, &kind, sizeof kind) ||
        !(kind.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) || !IsReparseTagNameSurrogate(kind.ReparseTag))
        return h;
    handle_close(h);
    SetLastError(ERROR_CANT_RESOLVE_FILENAME);
    return NO_HANDLE;
}

/* Without FILE_FLAG_OVERLAPPED, Windows lets only one thread at a time read through a handle. */
handle handle_open(const char *path, handle_mode mode)
{
    owner_only o;
    switch (mode) {
    case OPEN_AT:
        return open_to_read(path, FILE_FLAG_OVERLAPPED);
    case OPEN_SCATTERED:
        return open_to_read(path, FILE_FLAG_OVERLAPPED | FILE_FLAG_RANDOM_ACCESS);
    case OPEN_DIRECT:
        return open_to_read(path, FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING);
    case OPEN_NEW:
        return open_new(path, GENERIC_WRITE);
    case OPEN_NEW_PRIVATE:
        return owner_only_fill(&o, false) ? create(path, GENERIC_WRITE, CREATE_NEW, 0, &o.descriptor) : NO_HANDLE;
    case OPEN_GROWING:
        return open_growing(path);
    default:
        return open_to_read(path, 0);
    }
}

/* Unlike FILE_FLAG_DELETE_ON_CLOSE, this can be taken back. */
static bool remove_on_close(handle h, bool removed)
{
    FILE_DISPOSITION_INFO fate = {removed};
    return SetFileInformationByHandle((HANDLE)h, FileDispositionInfo, &fate, sizeof fate);
}

handle handle_open_fleeting(const char *folder, const char *path)
{
    (void)folder;
    handle h = open_new(path, GENERIC_WRITE | DELETE);
    if (h == NO_HANDLE || remove_on_close(h, true))
        return h;
    handle_close(h);
    path_remove(path);
    return NO_HANDLE;
}

bool handle_keep(handle h, const char *path)
{
    (void)path;
    return remove_on_close(h, false);
}

void handle_close(handle h)
{
    if (h != NO_HANDLE)
        CloseHandle((HANDLE)h);
}

bool handle_describe(handle h, path_facts *facts)
{
    BY_HANDLE_FILE_INFORMATION about;
    *facts = (path_facts){0};
    if (GetFileType((HANDLE)h) != FILE_TYPE_DISK)
        return true;
    if (!GetFileInformationByHandle((HANDLE)h, &about))
        return false;
    facts->is_folder = about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
    facts->is_plain = !facts->is_folder;
    facts->bytes = (uint64_t)about.nFileSizeHigh << 32 | about.nFileSizeLow;
    facts->disk = about.dwVolumeSerialNumber;
    facts->inode = (uint64_t)about.nFileIndexHigh << 32 | about.nFileIndexLow;
    facts->changed_ns = ns_since_1970(about.ftLastWriteTime);
    return true;
}

bool path_describe(const char *path, path_facts *facts)
{
    handle h = create(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    bool ok = h != NO_HANDLE && handle_describe(h, facts);
    handle_close(h);
    return ok;
}

static int64_t result_of_read(bool ok, DWORD got)
{
    if (ok)
        return got;
    return GetLastError() == ERROR_HANDLE_EOF || GetLastError() == ERROR_BROKEN_PIPE ? 0 : -1;
}

int64_t handle_read(handle h, void *to, size_t room_bytes)
{
    DWORD got = 0;
    bool ok = ReadFile((HANDLE)h, to, (DWORD)MIN(room_bytes, MOST_BYTES_AT_ONCE), &got, NULL);
    return result_of_read(ok, got);
}

/* Each read has an event of its own, since the handle would be signalled by whichever ends first. */
int64_t handle_read_at(handle h, void *to, size_t room_bytes, uint64_t offset)
{
    OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    at.hEvent = CreateEventW(NULL, TRUE, FALSE, NULL);
    if (!at.hEvent)
        return -1;
    DWORD got = 0;
    bool began = ReadFile((HANDLE)h, to, (DWORD)MIN(room_bytes, MOST_BYTES_AT_ONCE), NULL, &at) ||
                 GetLastError() == ERROR_IO_PENDING;
    bool ok = began && GetOverlappedResult((HANDLE)h, &at, &got, TRUE);
    DWORD code = GetLastError();
    CloseHandle(at.hEvent);
    SetLastError(code);
    return result_of_read(ok, got);
}

/* Windows has no such request. Its cache gives way when memory is needed. */
void handle_forget(handle h, uint64_t offset, size_t byte_count)
{
    (void)h, (void)offset, (void)byte_count;
}

bool handle_append(handle h, const void *data, size_t byte_count)
{
    for (size_t done = 0; done < byte_count;) {
        OVERLAPPED at_end = {.Offset = MAXDWORD, .OffsetHigh = MAXDWORD};
        DWORD put, count = (DWORD)MIN(byte_count - done, MOST_BYTES_AT_ONCE);
        if (!WriteFile((HANDLE)h, (const char *)data + done, count, &put, &at_end))
            return false;
        done += put;
    }
    return true;
}

bool handle_empty(handle h)
{
    FILE_END_OF_FILE_INFO end = {0};
    return SetFileInformationByHandle((HANDLE)h, FileEndOfFileInfo, &end, sizeof end);
}

bool handle_flush(handle h)
{
    return FlushFileBuffers((HANDLE)h) || GetLastError() == ERROR_INVALID_FUNCTION;
}

bool handle_reserve(handle h, uint64_t byte_count)
{
    FILE_ALLOCATION_INFO room = {.AllocationSize.QuadPart = (LONGLONG)byte_count};
    return SetFileInformationByHandle((HANDLE)h, FileAllocationInfo, &room, sizeof room);
}

/* The first byte, as Python's filelock takes it for huggingface_hub. */
bool handle_lock(handle h, bool wait)
{
    DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (wait ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
    return LockFileEx((HANDLE)h, flags, 0, 1, 0, &(OVERLAPPED){0});
}

const void *handle_map(handle h, size_t byte_count)
{
    HANDLE section = CreateFileMappingW((HANDLE)h, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!section)
        return NULL;
    const void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, byte_count);
    DWORD code = GetLastError();
    CloseHandle(section);
    SetLastError(code);
    return data;
}

void handle_unmap(const void *data, size_t byte_count)
{
    (void)byte_count;
    UnmapViewOfFile(data);
}
