/* Picks the reader for a path. */
#include "base/file.h"
#include "format/gguf.h"
#include "format/source.h"

source *source_open(const char *path, error *err)
{
    return gguf_open(path, err);
}
