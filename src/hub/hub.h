/* Models from the Hugging Face hub, kept in the cache that huggingface_hub uses. See docs/downloads.md.
 * Reads HF_TOKEN, HF_ENDPOINT, HF_HUB_CACHE, HF_HOME, HF_HUB_OFFLINE and the usual proxy variables. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Called often while `file` downloads, last with done_bytes == total_bytes. Return false to stop the download,
 * whose bytes are kept for the next try. */
typedef bool hub_progress(const char *file, int64_t done_bytes, int64_t total_bytes, void *context);

typedef struct hub_request {
    const char *model; /* owner/repo[:quant] */
    const char *file;  /* a GGUF file in the repository, or NULL to choose by the quant */
    const char *token; /* or NULL for the environment's */
    bool offline;      /* use the cache alone */
    hub_progress *progress;
    void *context;
    char **projector; /* if given, gets the path of a GGUF model's image projector, or NULL. The caller frees it */
} hub_request;

/* Downloads what the cache lacks. Returns a path for source_open: a GGUF file, the first part of a split one, or a
 * checkpoint folder. The caller frees it. If the hub cannot be reached, a cached copy serves, with a notice. */
char *hub_fetch(const hub_request *request, error *err);
