/* The pieces that image encoders share. A row is a patch, and sees all of its image.
 *
 * GPUs need a matrix's inputs to be a multiple of 32, and heads a multiple of 16. These encoders have heads of 72 and
 * 4,304 hidden values, so their weights are padded with zeros as they load. */
#pragma once

#include "model/loader.h"

enum { PATCH_CHANNELS = 3, MAX_PATCH_SIDE = 256, INPUT_MULTIPLE = 32 };

/* An axis of a weight: `runs` runs of `size` values, each followed by zeros up to `padded`. */
typedef struct padding {
    int runs, size, padded;
    bool swaps_quarters; /* the second and the third of each run change places */
} padding;

static inline padding padding_none(int size)
{
    return (padding){1, size, size};
}

static inline padding padding_for_inputs(int size)
{
    return (padding){1, size, ROUND_UP(size, INPUT_MULTIPLE)};
}

typedef struct patch_stack {
    loader *l;
    int width, heads, head_size;
    float epsilon;
    bool makes_halves;   /* float matrices become F16 */
    bool has_wide_cache; /* F32, not F16 */
    int layer;           /* inside one, names lack "v.blk.N."; -1 outside */
    int padded_head;
    attend_step attend; /* all but its values and norms */
} patch_stack;

/* Call once the first six fields are set. Makes the one cache, which every layer writes again. */
void patch_begin_attention(patch_stack *s, int cache_heads);

/* Turns the first half of each head's pairs by a row's first shift, and the others by its second. */
void patch_turn_by_grid(patch_stack *s, float base);

/* Enters the next of `count` layers. False after the last, or after a failure. */
bool patch_next_layer(patch_stack *s, int count);

made_name patch_name_of(const patch_stack *s, const char *stem, const char *ending);

/* The length of an axis of a tensor, or 1 if the tensor is missing, which loading it then reports. */
int patch_tensor_size(const patch_stack *s, const char *name, int axis);

padding patch_heads(const patch_stack *s, int heads);

/* A copy with these paddings; or `stored` itself, if that would be the same. */
const weight *patch_pad(patch_stack *s, const weight *stored, padding inputs, padding outputs);

/* An F32 weight for the caller to compute, as loader_new_weight. */
const weight *patch_new_floats(patch_stack *s, const char *name, int inputs, int outputs, float **values);

/* Adds a matrix and any bias to a projection. */
void patch_add_matrix(patch_stack *s, project_step *args, const char *stem, padding inputs, padding outputs);

/* matrix * in + bias + add */
value patch_project(patch_stack *s, value in, const char *stem, padding inputs, padding outputs, value add);

/* The first layer: `pixels` is a patch of `side` by `side`, channel by channel, padded for inputs. */
value patch_embed(patch_stack *s, value pixels, int side, value add);

value patch_layer_norm(patch_stack *s, value x, const char *stem);

/* A layer as the original vision transformer has it: LayerNorms, biases, and a GELU without a gate. */
value patch_plain_layer(patch_stack *s, value x);
