/* What the tests of the memory of conversations share. Include this first. */
#pragma once

#include "support/scratch.h"
#include "support/unit.h"

#include "base/file.h"
#include "base/log.h"
#include "base/private_file.h"
#include "base/random.h"
#include "base/shared_file.h"
#include "stand_in.h"

enum { KIB = 1024, PLENTY = 1 << 30, LONG = 100000 };

static const stand_in_options kinds[] = {
    {.can_shift = true},
    {.recurrent = true},
    {.window = 100},
    {.window = 30, .recurrent = true},
    {.window = 129, .no_whole_pool = true},
    {.recurrent = true, .no_whole_pool = true},
};

static int32_t text[LONG + 4096];
static char last_line[600];

static inline int below(uint64_t *seed, int limit)
{
    return (int)(random_bits(seed) % (uint64_t)limit);
}

static inline void fill(int32_t *tokens, int count, uint64_t *seed, int vocabulary)
{
    for (int i = 0; i < count; i++)
        tokens[i] = below(seed, vocabulary);
}

static inline size_t soak_rounds(void)
{
    const char *rounds = getenv("HEARTH_SOAK_ROUNDS");
    return rounds ? strtoul(rounds, NULL, 10) : 1;
}

static inline void keep_line(int level, const char *line, void *context)
{
    (void)level, (void)context;
    snprintf(last_line, sizeof last_line, "%s", line);
}

typedef struct listing {
    char paths[4096][80];
    int count;
    uint64_t bytes;
} listing;

static inline void list_file(const file_entry *file, void *context)
{
    listing *l = context;
    char *path = l->paths[MIN(l->count, (int)COUNT_OF(l->paths) - 1)];
    snprintf(path, sizeof l->paths[0], "cache/%s", file->name);
    l->count++;
    l->bytes += file->bytes;
}

static inline const listing *list_folder(void)
{
    static listing l;
    l.count = 0, l.bytes = 0;
    private_folder_list("cache", list_file, &l);
    return &l;
}

static inline void empty_folder(void)
{
    scratch_remove("cache", ".");
}

static inline stand_in *open_recurrent(int context, size_t ram_bytes, const char *folder, uint64_t disk_bytes)
{
    return stand_in_open((stand_in_options){
        .recurrent = true, .context = context, .ram_bytes = ram_bytes, .folder = folder, .disk_bytes = disk_bytes});
}

/* Looks without running, so that nothing is added. */
static inline int edit_excess(stand_in *s, int position, int length)
{
    int cached;
    text[position]++;
    memory_detach(stand_in_memory(s), stand_in_attach(s, (memory_wish){text, length}, &cached), false);
    text[position]--;
    return position - cached;
}

static inline int cost_after_restart(uint64_t weights)
{
    stand_in *s = stand_in_open((stand_in_options){
        .recurrent = true, .context = 700, .folder = "cache", .disk_bytes = PLENTY, .weights = weights});
    int cost = stand_in_ask(s, text, 600, 600);
    stand_in_close(s);
    return cost;
}
