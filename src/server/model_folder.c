#include "server/model_folder.h"

#include "base/file.h"
#include "base/shared_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct search {
    const char *folder;
    arena *memory;
    found_model *first;
    bool enters_folders, failed;
} search;

/* In `pattern`, '#' stands for a digit. */
static bool ends_like(const char *text, size_t length, const char *pattern)
{
    size_t count = strlen(pattern);
    if (length <= count)
        return false;
    const unsigned char *end = (const unsigned char *)text + length - count;
    for (size_t i = 0; i < count; i++)
        if (pattern[i] == '#' ? !isdigit(end[i]) : tolower(end[i]) != pattern[i])
            return false;
    return true;
}

/* How much of a file's name is the model's; 0 if it is no model, or a later part of one. */
static size_t model_name_length(const char *file)
{
    static const char ending[] = ".gguf", any_part[] = "-#####-of-#####", first_part[] = "-00001-of-#####";
    size_t length = strlen(file);
    if (!ends_like(file, length, ending) || strstr(file, "mmproj"))
        return 0;
    length -= strlen(ending);
    if (!ends_like(file, length, any_part))
        return length;
    return ends_like(file, length, first_part) ? length - strlen(first_part) : 0;
}

static void add(search *s, const char *name, size_t length, const char *path)
{
    found_model *m = arena_alloc(s->memory, 1, sizeof *m);
    if (m)
        *m = (found_model){.name = arena_text(s->memory, name, length),
                           .path = arena_text(s->memory, path, strlen(path))};
    if (!m || !m->name || !m->path) {
        s->failed = true;
        return;
    }
    found_model **link = &s->first;
    while (*link && strcmp((*link)->name, m->name) < 0)
        link = &(*link)->next;
    if (!*link || strcmp((*link)->name, m->name) != 0) {
        m->next = *link;
        *link = m;
    } else if (strcmp(m->path, (*link)->path) < 0) {
        (*link)->path = m->path;
    }
}

static bool visit(const char *name, void *context);

static void add_folder(search *s, const char *name, const char *path)
{
    search inside = {.folder = path, .memory = s->memory};
    shared_file_list(path, visit, &inside);
    char *config = file_join(path, "config.json", NULL);
    s->failed |= inside.failed || !config;
    if (inside.first || (config && file_exists(config)))
        add(s, name, strlen(name), inside.first ? inside.first->path : path);
    free(config);
}

static bool visit(const char *name, void *context)
{
    search *s = context;
    if (*name == '.')
        return true;
    char *path = file_join(s->folder, name, NULL);
    if (!path)
        s->failed = true;
    else if (s->enters_folders && file_is_folder(path))
        add_folder(s, name, path);
    else if (model_name_length(name) && shared_file_size(path) >= 0)
        add(s, name, model_name_length(name), path);
    free(path);
    return !s->failed;
}

bool model_folder_list(const char *folder, arena *memory, found_model **first, error *err)
{
    search s = {.folder = folder, .memory = memory, .enters_folders = true};
    shared_file_list(folder, visit, &s);
    *first = s.first;
    return !s.failed || FAIL_NO_MEMORY(err);
}

static bool visit_projector(const char *name, void *context)
{
    search *s = context;
    if (*name == '.' || !strstr(name, "mmproj") || !ends_like(name, strlen(name), ".gguf"))
        return true;
    char *path = file_join(s->folder, name, NULL);
    s->failed |= !path;
    if (path)
        add(s, name, strlen(name), path);
    free(path);
    return !s->failed;
}

bool model_folder_projector(const char *folder, const char *model_path, arena *memory, const char **path, error *err)
{
    size_t length = (size_t)(file_name_of(model_path) - model_path);
    search s = {.folder = arena_text(memory, model_path, length - (length > 1)), .memory = memory};
    if (s.folder && !file_is_same(s.folder, folder))
        shared_file_list(s.folder, visit_projector, &s);
    *path = s.first ? s.first->path : NULL;
    return (s.folder && !s.failed) || FAIL_NO_MEMORY(err);
}
