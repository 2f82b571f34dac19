#include "base/entropy.h"

#include <windows.h>

#include <bcrypt.h>

bool entropy_fill(void *out, size_t length, error *err)
{
    NTSTATUS status = BCryptGenRandom(NULL, out, (ULONG)length, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
    return status >= 0 || FAIL(err, HEARTH_IO, "cannot get random bytes: status 0x%08x", (unsigned)status);
}
