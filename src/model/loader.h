/* Reads keys and weights for a family. Like the plan builder, whose error it shares, it keeps the first failure:
 * after one, weights are NULL and keys are harmless, so a family reads like its formula and checks nothing.
 *
 * Key names lack the architecture's prefix. Inside a layer, tensor names lack "blk.N.", and a key that is an array
 * gives that layer's item; elsewhere it gives the first. */
#pragma once

#include "model/model.h"
#include "plan/builder.h"

/* Far above any published model, and low enough that products of two or three fit an int. */
enum {
    MAX_LAYERS = 1024,
    MAX_HEADS = 1024,
    MAX_HEAD_SIZE = 4096,
    MAX_WIDTH = 1 << 20,
    MAX_VOCABULARY = 1 << 24,
    MAX_CONTEXT = 1 << 30,
};

typedef struct loader {
    source *file;
    const model_options *options;
    model *model;
    plan_builder *plan;
    int layer;                  /* -1 before the first, the layer count after the last */
    int blocks;                 /* the layers and the draft blocks after them */
    bool in_mtp_block;          /* it counts as a layer after the last */
    bool is_tower;              /* the file is read for its image encoder */
    float epsilon;              /* of every norm */
    struct tensor_use *tensors; /* one for each tensor of the file, and of the MTP block */
    size_t tensor_count;
    bool *pairs_used[MAX_ADAPTERS]; /* one for each pair of each adapter */
    value scales;                   /* the plan's input, once an adapter needs it */
} loader;

/* Reads the keys that all families share into `l` and its model. The first four fields are set by the caller. */
void loader_begin(loader *l);

/* In its place, for a file that is no language model: reads no key, and stays outside the layers. */
void loader_begin_plain(loader *l);

/* Fails if the file has a tensor that was not asked for and could change the logits. */
void loader_finish(loader *l);

/* Enters the next layer. False after the last, or after a failure. */
bool loader_next_layer(loader *l);

/* Zeroed items that live as long as the model. */
void *loader_alloc(loader *l, size_t count, size_t item_bytes);

/* ---- Keys ---- */

const source_key *load_key(loader *l, const char *name); /* NULL if absent */

int load_count(loader *l, const char *name, int most);                  /* required, and at least 1 */
int load_count_or(loader *l, const char *name, int fallback, int most); /* may be 0 */
bool load_flag(loader *l, const char *name, bool fallback);
float load_number(loader *l, const char *name, float fallback); /* finite and not negative; 0 gives the fallback */
const char *load_text(loader *l, const char *name, const char *fallback);

/* Required: exactly `count` whole numbers from 0 to `most`, whatever the layer. NULL after a failure. */
const int64_t *load_list(loader *l, const char *name, int count, int64_t most);

/* ---- Weights. A name always gives the same weight, so tied tensors are held once. ---- */

enum { ANY_SIZE = -1, NAME_BYTES = 128 };

typedef struct made_name {
    char text[NAME_BYTES];
} made_name;

/* As printf. `loader_name(...).text` lasts to the end of its statement. */
PRINTF_LIKE(1) made_name loader_name(const char *format, ...);

/* The name as the file has it. */
made_name loader_full_name(const loader *l, const char *name);

/* Whether a tensor with this full name belongs to a part that the logits do not need, such as an image encoder. */
bool loader_ignores(const loader *l, const char *name);

bool loader_has(loader *l, const char *name);

/* Declares that a tensor, if present, has no effect on the logits. */
void loader_skip(loader *l, const char *name);

/* For embeddings and other weights that cannot take scales. */
const weight *load_table(loader *l, const char *name, int width, int lines);

/* As load_table, for a tensor of any shape that has this many values, such as a convolution's kernels. */
const weight *load_flat(loader *l, const char *name, int width, int lines);

/* For a lookup step: with any number of lines, with shards, and with the scale in NAME.scale. */
const weight *load_lookup_table(loader *l, const char *name, int width);

/* With the scales in NAME.scale, unless the family has already loaded that tensor for another use; or, for a trellis,
 * with NAME.rot_in and NAME.rot_out. */
const weight *load_matrix(loader *l, const char *name, int inputs, int outputs);
const weight *load_matrices(loader *l, const char *name, int inputs, int outputs, int matrices);

/* As load_matrices, but the file may also have them as one tall matrix. */
const weight *load_groups(loader *l, const char *name, int inputs, int outputs, int matrices);

/* `lines` vectors as F32, whatever the file's type. */
const weight *load_floats(loader *l, const char *name, int length, int lines);
const weight *load_optional_floats(loader *l, const char *name, int length, int lines);

norm load_norm(loader *l, const char *name, int width);

/* Outputs [first, first + count) of each matrix of `whole`, which has that many. Copies no line. */
const weight *load_part(loader *l, const weight *whole, int first, int count);

/* One matrix of `whole`, likewise. */
const weight *load_one_matrix(loader *l, const weight *whole, int matrix);

/* A weight for the caller to compute, whose `*data` is NULL if only shapes are wanted. Borrows the name. */
const weight *loader_new_weight(loader *l, const weight *shape, void **data);
