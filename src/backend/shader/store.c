#include "backend/shader/store.h"

#include "base/file.h"
#include "base/private_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { STORE_VERSION = 1, MOST_STORED_BYTES = 1 << 28 };

/* Drivers trust what they are given as their own cache, and may crash on a damaged one. */
typedef struct store_header {
    char magic[12];
    uint32_t version;
    uint64_t shaders, checksum;
} store_header;

static store_header header_for(const void *data, size_t byte_count)
{
    return (store_header){"HEARTH-GPU", STORE_VERSION, shaders_digest, XXH3_64bits(data, byte_count)};
}

static char *path_of(const char *identity, const char *kind, bool makes_folder)
{
    char name[128];
    snprintf(name, sizeof name, "%s.%s", identity, kind);
    char *folder = file_cache_folder("shaders", NULL);
    char *path = folder && (!makes_folder || private_folder_make(folder, NULL)) ? file_join(folder, name, NULL) : NULL;
    free(folder);
    return path;
}

bytes store_read(const char *identity, const char *kind)
{
    bytes content = {0};
    store_header header;
    char *path = path_of(identity, kind, false);
    bool is_sound = path && file_read(path, MOST_STORED_BYTES, &content, NULL) && content.length > sizeof header;
    free(path);
    if (is_sound) {
        header = header_for(content.data + sizeof header, content.length - sizeof header);
        is_sound = memcmp(content.data, &header, sizeof header) == 0;
    }
    if (is_sound)
        bytes_drop_front(&content, sizeof header);
    else
        bytes_free(&content);
    return content;
}

void store_write(const char *identity, const char *kind, const void *data, size_t byte_count)
{
    store_header header = header_for(data, byte_count);
    char *path = path_of(identity, kind, true);
    if (path)
        private_file_write(path, &(file_parts){&header, (void *)data, sizeof header, byte_count}, NULL);
    free(path);
}
