#include "experts/profile.h"

#include "base/log.h"
#include "base/private_file.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { PROFILE_VERSION = 1, FIRST_SAVE_RUNS = 256, SAVE_RUNS = 4096 };

typedef struct header {
    char magic[8];
    uint32_t version, experts;
    uint64_t shape;
    float evidence;
    uint32_t zero;
} header;

typedef struct image {
    header head;
    float rates[]; /* and the hash */
} image;

struct profile {
    forecast *forecast;
    char *path;
    header expected;
    image *image; /* the writer's while it is `writing` */
    size_t hashed_bytes;
    uint64_t saved_runs;
    thread *writer;
    atomic_bool writing;
    bool told;
};

/* Not the types: routing hardly depends on them. */
static uint64_t hash_shape(const expert_layout *layout)
{
    uint64_t hash = 0;
    for (const expert_layer *l = layout->layers; l < layout->layers + layout->layer_count; l++) {
        const weight *gate = l->step->routed.gate;
        int32_t shape[] = {l->experts, l->step->routes.width, gate->inputs, gate->outputs};
        hash = XXH3_64bits_withSeed(shape, sizeof shape, hash);
    }
    return hash;
}

/* NULL if the file is now in the image, and good. */
static const char *read_image(profile *p, uint64_t file_bytes)
{
    const header *head = &p->image->head;
    if (!private_file_read(p->path, &(file_parts){.head = p->image, .head_bytes = sizeof *head}, NULL) ||
        memcmp(head->magic, p->expected.magic, sizeof head->magic) != 0)
        return "it cannot be read as one";
    if (head->version != PROFILE_VERSION)
        return "it is of another version";
    if (head->experts != p->expected.experts || head->shape != p->expected.shape)
        return "it is for a model of another shape";
    uint64_t hash;
    bool whole = file_bytes == p->hashed_bytes + sizeof hash &&
                 private_file_read(p->path, &(file_parts){p->image, &hash, p->hashed_bytes, sizeof hash}, NULL) &&
                 hash == XXH3_64bits(p->image, p->hashed_bytes);
    for (uint32_t id = 0; whole && id < p->expected.experts; id++)
        whole = p->image->rates[id] >= 0 && p->image->rates[id] <= 1;
    return whole ? NULL : "it is damaged";
}

profile *profile_open(const char *path, const expert_layout *layout, forecast *f, error *err)
{
    size_t hashed_bytes = sizeof(image) + (size_t)layout->experts * sizeof(float), path_bytes = strlen(path) + 1;
    profile *p = calloc(1, sizeof *p + hashed_bytes + path_bytes);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    p->forecast = f;
    p->expected = (header){
        {'H', 'E', 'A', 'R', 'T', 'H', 'X', 'P'}, PROFILE_VERSION, (uint32_t)layout->experts, hash_shape(layout)};
    p->hashed_bytes = hashed_bytes;
    p->image = (image *)(p + 1);
    p->path = memcpy((char *)p->image + hashed_bytes, path, path_bytes);

    file_facts facts;
    if (!private_file_describe(path, &facts))
        return p;
    const char *fault = read_image(p, facts.bytes);
    if (fault)
        log_line(LOG_NOTICE, "ignoring the profile of experts %s: %s", path, fault);
    else
        forecast_recall(f, p->image->rates, p->image->head.evidence);
    return p;
}

static void take_image(profile *p)
{
    p->image->head = p->expected;
    p->image->head.evidence = forecast_evidence(p->forecast);
    for (int id = 0; id < p->forecast->experts; id++)
        p->image->rates[id] = forecast_sign(p->forecast, id, SIGN_LONG);
    p->saved_runs = p->forecast->runs;
}

static void write_image(void *context)
{
    profile *p = context;
    uint64_t hash = XXH3_64bits(p->image, p->hashed_bytes);
    error err;
    bool written = private_file_write(p->path, &(file_parts){p->image, &hash, p->hashed_bytes, sizeof hash}, &err);
    if (!written && !p->told)
        log_line(LOG_NOTICE, "the profile of experts is not saved: %s", err.message);
    p->told |= !written;
    atomic_store(&p->writing, false);
}

void profile_tick(profile *p)
{
    if (p->forecast->runs - p->saved_runs < (p->saved_runs ? SAVE_RUNS : FIRST_SAVE_RUNS) || atomic_load(&p->writing))
        return;
    thread_join(p->writer);
    take_image(p);
    atomic_store(&p->writing, true);
    p->writer = thread_start(write_image, p, NULL);
    if (!p->writer)
        write_image(p);
}

void profile_close(profile *p)
{
    if (!p)
        return;
    thread_join(p->writer);
    if (p->forecast->runs > p->saved_runs) {
        take_image(p);
        write_image(p);
    }
    free(p);
}
