/* Files that only the user may open. */
#pragma once

#include <stdbool.h>
#include <windows.h>

/* Names the user as the owner and as the only one with access, and inherits nothing. It points into itself. */
typedef struct owner_only {
    SECURITY_DESCRIPTOR descriptor;
    _Alignas(void *) BYTE user[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    _Alignas(void *) BYTE access[sizeof(ACL) + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE];
} owner_only;

bool owner_only_fill(owner_only *o, bool is_folder);
