/* A LoRA adapter in GGUF. For a weight W of the model it holds "W.lora_a" and "W.lora_b", and at a scale s it makes
 * W + s * factor * B * A. An embedding table's A has a line for each token. */
#pragma once

#include "base/arena.h"
#include "format/source.h"

enum { MAX_ADAPTERS = 64, MAX_RANK = 4096 };

typedef struct adapter_pair {
    const char *target; /* the name of W */
    const source_tensor *a, *b;
    int rank;
    float factor; /* alpha / rank, or 1 without an alpha */
} adapter_pair;

typedef struct adapter {
    const char *path; /* for messages */
    const char *architecture;
    source *file;
    adapter_pair *pairs; /* at least one, in the order of their targets */
    size_t pair_count;
    arena memory;
} adapter;

/* Fills a zeroed adapter, and checks all that needs neither the model nor a tensor's data.
 * Close it also after a failure. */
bool adapter_open(adapter *a, const char *path, error *err);
void adapter_close(adapter *a);

/* NULL if it leaves that weight alone. */
const adapter_pair *adapter_find(const adapter *a, const char *target);

/* A hash of all that decides what the adapter does. Reads every tensor. */
bool adapter_identify(const adapter *a, uint64_t *identity, error *err);
