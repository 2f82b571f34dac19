/* Models from the Hugging Face hub, kept in the cache that huggingface_hub uses. See docs/downloads.md.
 * Reads the environment variables that are listed there. */
#pragma once

#include "base/error.h"

typedef struct hub_request {
    const char *model;         /* owner/repo[:quant] */
    const char *file;          /* a GGUF file in the repository, or NULL to choose by the quant */
    const char *token;         /* or NULL for the environment's */
    bool offline;              /* use the cache alone */
    hearth_progress *progress; /* called often while a file downloads, last with all its bytes done */
    void *context;
    char **projector; /* if given, gets the path of a GGUF model's image projector, or NULL. The caller frees it */
} hub_request;

/* Downloads what the cache lacks. Returns a path for source_open: a GGUF file, the first part of a split one, or a
 * checkpoint folder. The caller frees it. If the download fails, a cached copy serves, with a notice. */
char *hub_fetch(const hub_request *request, error *err);
