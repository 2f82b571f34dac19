#include "engine/sized.h"

#include "base/common.h"

#include <string.h>

enum { LARGEST_STRUCT_BYTES = 4096 };

bool sized_copy(void *mine, size_t my_bytes, const void *theirs, error *err)
{
    size_t their_bytes = theirs ? *(const size_t *)theirs : 0;
    if (their_bytes < sizeof(size_t) || their_bytes > LARGEST_STRUCT_BYTES)
        return FAIL(err, HEARTH_INVALID, "the `size` field of a struct must be set to its sizeof");
    for (size_t i = my_bytes; i < their_bytes; i++)
        if (((const char *)theirs)[i])
            return FAIL(err, HEARTH_UNSUPPORTED,
                        "the program sets an option that is newer than Hearth " HEARTH_VERSION);
    memcpy(mine, theirs, MIN(my_bytes, their_bytes));
    return true;
}
