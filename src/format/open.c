/* Picks the reader for a path. */
#include "base/file.h"
#include "format/checkpoint.h"
#include "format/gguf.h"
#include "format/source.h"

source *source_open(const char *path, error *err)
{
    return file_is_folder(path) ? checkpoint_open(path, err) : gguf_open(path, err);
}
