/* A model's file as named keys and tensors, in GGUF's vocabulary whatever the format on disk.
 * Everything returned lives until source_close. One thread at a time may ask for tensor data. */
#pragma once

#include "base/error.h"
#include "quant/quant.h"

typedef struct source source;

/* The numbers are GGUF's. */
typedef enum key_type {
    KEY_U8,
    KEY_I8,
    KEY_U16,
    KEY_I16,
    KEY_U32,
    KEY_I32,
    KEY_F32,
    KEY_BOOL,
    KEY_TEXT,
    KEY_U64 = 10,
    KEY_I64,
    KEY_F64,
} key_type;

typedef struct key_text {
    const char *data; /* followed by a NUL, and may hold others */
    size_t length;
} key_text;

/* A single value is an array of one with `is_array` false. */
typedef struct source_key {
    const char *name;
    key_type type;
    bool is_array;
    size_t count;
    const void *items; /* key_text for KEY_TEXT; else packed numbers with no alignment */
} source_key;

typedef struct source_tensor {
    const char *name;
    quant_type type;
    int rank;
    int64_t shape[4]; /* fastest axis first; 1 beyond the rank */
    size_t bytes;
    bool mapped;     /* its data is a view of the file, whose pages the system can read again */
    int shard_lines; /* 0, or it is a matrix that lies in several such views, of this many lines each but the last */
} source_tensor;

/* Opens a GGUF file, the first part of a split one, or a checkpoint folder. Reads headers only. */
source *source_open(const char *path, error *err);
void source_close(source *s);

size_t source_key_count(const source *s);
const source_key *source_key_at(const source *s, size_t index);
const source_key *source_find_key(const source *s, const char *name); /* NULL if absent */

/* The size of one packed number; 0 for KEY_TEXT and for any value that is no key_type. */
size_t key_item_bytes(uint32_t type);

/* Item `index` of a key. False if `key` is NULL, of another kind or too short. Booleans count as integers. */
bool key_integer(const source_key *key, size_t index, int64_t *value);
bool key_number(const source_key *key, size_t index, double *value);
bool key_string(const source_key *key, size_t index, key_text *value);

size_t source_tensor_count(const source *s);
const source_tensor *source_tensor_at(const source *s, size_t index);
const source_tensor *source_find_tensor(const source *s, const char *name); /* NULL if absent */

/* A tensor's bytes, aligned for its type's fields. One that is not mapped is computed on the first call. */
const void *source_tensor_data(source *s, const source_tensor *tensor, error *err);

/* A tensor with `shard_lines` is too large to be joined, so it has no data but these, which are not aligned. */
int source_shard_count(const source_tensor *tensor);
const void *const *source_shards(const source *s, const source_tensor *tensor);
source_tensor source_describe_shard(const source_tensor *tensor, int index); /* as a mapped tensor of its own */

/* Gives back the memory behind a tensor. Earlier pointers to one that is not mapped become invalid. */
void source_tensor_release(source *s, const source_tensor *tensor);

/* ---- For the readers of each format, and for overrides ---- */

source *source_new(error *err);

/* Copies the key and its items, whose texts need no NUL after them. Replaces a key of the same name. */
bool source_set_key(source *s, const source_key *key, error *err);

/* Empties the tokenizer's lists, and frees their megabytes. */
void source_forget_vocabulary(source *s);

/* Checks a tensor's type, rank and shape, and works out `bytes`. No axis is longer than INT32_MAX. */
bool source_tensor_measure(source_tensor *tensor, error *err);

/* Writes a tensor's `bytes` bytes to `data`. */
typedef bool tensor_maker(void *context, const source_tensor *tensor, void *data, error *err);

typedef struct tensor_origin {
    const void *data;   /* where the bytes already are, in a mapped file; or NULL, and */
    tensor_maker *make; /* how to compute them */
    void *context;
    const void *const *shards; /* in place of all these; borrowed */
    int shard_lines;
} tensor_origin;

/* Copies the description, checks it, and works out `bytes` and `mapped`. A second tensor of one name is an error.
 * Data that is not aligned will be copied. Without an origin, the tensor only describes a file to write (gguf.h). */
bool source_add_tensor(source *s, const source_tensor *tensor, const tensor_origin *origin, error *err);

/* Has source_close call `release(thing)`, newest first. On failure it is called at once. */
bool source_adopt(source *s, void (*release)(void *thing), void *thing, error *err);
