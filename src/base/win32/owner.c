#include "base/win32/owner.h"

#include "base/system.h"
#include "base/win32/wide.h"

static PSID find_user(owner_only *o)
{
    HANDLE token;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return NULL;
    bool found = GetTokenInformation(token, TokenUser, o->user, sizeof o->user, &(DWORD){0});
    CloseHandle(token);
    return found ? ((TOKEN_USER *)o->user)->User.Sid : NULL;
}

bool owner_only_fill(owner_only *o, bool is_folder)
{
    PSID user = find_user(o);
    ACL *access = (ACL *)o->access;
    DWORD inheritance = is_folder ? OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE : 0;
    return user && InitializeAcl(access, sizeof o->access, ACL_REVISION) &&
           AddAccessAllowedAceEx(access, ACL_REVISION, inheritance, FILE_ALL_ACCESS, user) &&
           InitializeSecurityDescriptor(&o->descriptor, SECURITY_DESCRIPTOR_REVISION) &&
           SetSecurityDescriptorOwner(&o->descriptor, user, FALSE) &&
           SetSecurityDescriptorDacl(&o->descriptor, TRUE, access, FALSE) &&
           SetSecurityDescriptorControl(&o->descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED);
}

/* As on FAT. */
static bool has_no_owners(void)
{
    return GetLastError() == ERROR_NOT_SUPPORTED || GetLastError() == ERROR_INVALID_FUNCTION;
}

bool handle_keep_private(handle h)
{
    owner_only o;
    return owner_only_fill(&o, false) &&
           (SetKernelObjectSecurity((HANDLE)h, DACL_SECURITY_INFORMATION, &o.descriptor) || has_no_owners());
}

bool path_keep_folder_private(const char *path)
{
    owner_only o;
    wchar_t *wide = wide_path(path);
    bool ok = wide && owner_only_fill(&o, true) &&
              (SetFileSecurityW(wide, DACL_SECURITY_INFORMATION, &o.descriptor) || has_no_owners());
    wide_free(wide);
    return ok;
}

bool path_is_mine(const char *path)
{
    _Alignas(void *) BYTE descriptor[sizeof(SECURITY_DESCRIPTOR) + SECURITY_MAX_SID_SIZE];
    wchar_t *wide = wide_path(path);
    bool known = wide && GetFileSecurityW(wide, OWNER_SECURITY_INFORMATION, descriptor, sizeof descriptor, &(DWORD){0});
    wide_free(wide);
    if (!known)
        return has_no_owners();
    owner_only o;
    PSID owner, user = find_user(&o);
    return user && GetSecurityDescriptorOwner(descriptor, &owner, &(BOOL){0}) &&
           (!owner || EqualSid(owner, user) || IsWellKnownSid(owner, WinWorldSid));
}
