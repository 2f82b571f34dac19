/* The tensors of a checkpoint folder, under their own names and mapped in place. */
#pragma once

#include "base/error.h"
#include "quant/quant.h"

typedef struct safetensors safetensors;

enum { SAFETENSORS_MAX_RANK = 8 };
enum { SAFETENSORS_MAX_JSON_BYTES = 100000000 }; /* the format's own limit on a header, and ours on an index */

typedef struct safetensor {
    const char *name;
    const char *dtype; /* as the file spells it: "BF16", "U8" */
    bool is_float;     /* F32, F16, BF16 or F8_E4M3, and then */
    quant_type type;   /* this is its type */
    int rank;
    int64_t shape[SAFETENSORS_MAX_RANK]; /* slowest axis first, as in PyTorch; 1 beyond the rank */
    size_t count, bytes;                 /* values in all, and their size */
    const void *data;                    /* part of a file_map; the format promises no alignment */
} safetensor;

/* Opens the shards that `model.safetensors.index.json` lists, or else `model.safetensors`; and any
 * `ngram_embedding.safetensors`. Reads headers only, and checks that every tensor lies within its file and is as large
 * as its shape says. */
safetensors *safetensors_open(const char *folder, error *err);
safetensors *safetensors_open_file(const char *folder, const char *name, error *err); /* that one alone */
void safetensors_close(safetensors *s);

/* Tensors are sorted by name, and live until safetensors_close. */
size_t safetensors_count(const safetensors *s);
const safetensor *safetensors_at(const safetensors *s, size_t index);
const safetensor *safetensors_find(const safetensors *s, const char *name); /* NULL if absent */
