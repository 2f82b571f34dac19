/* The files of a repository at one commit, and which of them make a model. Private to src/hub. */
#pragma once

#include "base/arena.h"
#include "format/json_read.h"
#include "hub/digest.h"
#include "hub/http.h"

typedef struct listed_file {
    const char *path;
    const char *checksum; /* as the hub gave it; NULL for a file in the cache */
    int64_t bytes;
    bool wanted;
} listed_file;

/* A zeroed one is empty. */
typedef struct listing {
    char commit[DIGEST_SHA1_DIGITS + 1];
    listed_file *files;
    size_t count, capacity;
    arena memory;
} listing;

void listing_free(listing *list);

/* Copies the texts. */
bool listing_add(listing *list, listed_file file, error *err);

/* Asks the hub for the main branch. With `retries`, a hub that is busy or failing is waited for. */
bool listing_fetch(listing *list, http_client *client, const char *repository, bool retries, error *err);

/* Adds the files below a folder of the cache. */
bool listing_scan(listing *list, const char *folder, error *err);

/* Marks the files that make the model: `file` if it is given, else by `quant`, which may be NULL too.
 * Returns what to open, a file's path or "" for the whole folder, which lives as long as the list; or NULL. */
const char *listing_choose(listing *list, const char *quant, const char *file, error *err);

/* A checkpoint's index, if listing_choose has marked one; and the call that marks the shards which it names. */
const listed_file *listing_find_index(const listing *list);
void listing_choose_shards(listing *list, const json_t *index);
/* Marks and returns the image projector for the GGUF file `model`; or NULL. */
const char *listing_choose_projector(listing *list, const char *model);

/* Whether a path stays below the folder that it is joined to, on any system. */
bool is_safe_path(const char *path);

bool is_hexadecimal(const char *text, size_t digits);
