#include "base/entropy.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

bool entropy_fill(void *out, size_t length, error *err)
{
    return !getentropy(out, length) || FAIL(err, HEARTH_IO, "cannot get random bytes: %s", strerror(errno));
}
