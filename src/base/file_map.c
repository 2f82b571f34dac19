#include "base/file.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

typedef struct listed_map {
    file_map map;
    struct listed_map *older;
    char path[];
} listed_map;

static listed_map *newest_map; /* under system_lock */

static bool map_open_file(file_map *map, handle file, const char *path, error *err)
{
    path_facts about;
    if (!handle_describe(file, &about))
        return system_fail(err, "read", path);
    if (!about.is_plain)
        return FAIL(err, HEARTH_IO, "%s is not a regular file", path);
    if (!about.bytes)
        return true;
    const void *data = handle_map(file, about.bytes);
    if (!data)
        return system_fail(err, "map", path);
    *map = (file_map){.data = data, .bytes = about.bytes, .disk = about.disk, .inode = about.inode};
    return true;
}

file_map *file_map_open(const char *path, error *err)
{
    handle file = handle_open(path, OPEN_FILE);
    if (file == NO_HANDLE) {
        system_fail(err, "open", path);
        return NULL;
    }
    size_t path_bytes = strlen(path) + 1;
    listed_map *entry = calloc(1, sizeof *entry + path_bytes);
    bool ok = entry ? map_open_file(&entry->map, file, path, err) : FAIL_NO_MEMORY(err);
    handle_close(file);
    if (!ok) {
        free(entry);
        return NULL;
    }
    entry->map.path = memcpy(entry->path, path, path_bytes);
    system_lock();
    entry->older = newest_map;
    newest_map = entry;
    system_unlock();
    return &entry->map;
}

void file_map_close(file_map *map)
{
    if (!map)
        return;
    system_lock();
    listed_map **link = &newest_map;
    while (&(*link)->map != map)
        link = &(*link)->older;
    *link = (*link)->older;
    system_unlock();
    if (map->data)
        handle_unmap(map->data, map->bytes);
    free(map);
}

const file_map *file_map_find(const void *data)
{
    system_lock();
    const listed_map *entry = newest_map;
    while (entry && (uintptr_t)data - (uintptr_t)entry->map.data >= entry->map.bytes)
        entry = entry->older;
    system_unlock();
    return entry ? &entry->map : NULL;
}
