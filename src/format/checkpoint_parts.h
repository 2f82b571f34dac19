/* What the files behind checkpoint.h share. The first failure is kept, and calls after it are harmless. */
#pragma once

#include "base/arena.h"
#include "format/checkpoint.h"
#include "format/json_read.h"
#include "format/safetensors.h"
#include "quant/trellis.h"

#include <string.h>

enum { CHECKPOINT_MAX_LAYERS = 1024, CHECKPOINT_MAX_PAIRS = 2048 };

typedef struct checkpoint checkpoint;

/* A field of config.json that becomes a key as it is, if present. A table ends with a zeroed rule. */
typedef struct key_rule {
    const char *field, *key;
    key_type type; /* KEY_U32, KEY_F32 or KEY_BOOL */
} key_rule;

typedef enum tensor_change {
    CHANGE_NONE,
    CHANGE_TO_FLOATS,      /* routers, which quantization must leave alone */
    CHANGE_TO_IDS,         /* whole numbers become I32 */
    CHANGE_TAPS,           /* a convolution loses its middle axis */
    CHANGE_DECAY,          /* -exp(x) */
    CHANGE_PAIR_UP,        /* in each head, the two lines that RoPE turns together become neighbours */
    CHANGE_FIRST_HALF,     /* of each matrix's outputs */
    CHANGE_SECOND_HALF,    /* likewise */
    CHANGE_DELTA_HEADS,    /* value head r * k + s, of key head k, moves to s * key heads + k */
    CHANGE_DELTA_QKV,      /* the same, after the queries and keys */
    CHANGE_DELTA_TAPS,     /* the same, in a convolution */
    CHANGE_DELTA_DECAY,    /* the same, and -exp(x) */
    CHANGE_DELTA_INPUTS,   /* the same, among a matrix's inputs */
    CHANGE_INDEX_QUERIES,  /* the lines of an indexer's queries */
    CHANGE_INDEX_KEY,      /* those of its key, which follow */
    CHANGE_LATENT_KEYS,    /* the lines of each head that give its key, transposed */
    CHANGE_LATENT_VALUES,  /* those that give its value */
    CHANGE_EXPERT_OUTPUTS, /* gpt-oss's experts, which are transposed floats, MXFP4 blocks or lines of biases */
    CHANGE_EXPERT_EVEN,    /* the same, and only the even outputs */
    CHANGE_EXPERT_ODD,
} tensor_change;

/* `from` lacks "model." and "layers.N.", and `to` lacks "blk.N.". An ending of ".weight" or ".bias" carries over.
 * A '#' stands for an expert's number, and the experts are stacked. Several rules may take from one tensor.
 * Without `to` the tensor is passed over. A table ends with a zeroed rule. */
typedef struct tensor_rule {
    const char *from, *to;
    tensor_change change;
    const char *count_key; /* how many are stacked, if they are not experts */
} tensor_rule;

typedef struct checkpoint_family {
    const char *model_type, *architecture;
    const char *defaults; /* JSON: what transformers assumes for fields that config.json lacks */
    const key_rule *keys;
    void (*more_keys)(checkpoint *c);
    const tensor_rule *tensors; /* these come before the common rules */
    bool norms_less_one;        /* a norm stores its gain minus one */

    /* May be NULL. Comes before the rules, with a name as in theirs. False leaves the tensor to them. */
    bool (*take_tensor)(checkpoint *c, const safetensor *stored, int layer, const char *name);

    bool has_scales;      /* its matrices may be those of checkpoint_scaled.c */
    const char *template; /* for chats, if the checkpoint has none */
} checkpoint_family;

struct checkpoint {
    source *out;
    const checkpoint_family *family;
    json_t *config; /* of the text model, with the defaults filled in */
    safetensors *tensors;
    arena *memory; /* lives as long as `out` */
    int layers;
    bool has_mtp_block;        /* it becomes one more block, after the layers */
    int head_size, rope_size;  /* `more_keys` may change these */
    double yarn_damping;       /* and this: the family's keys divide YaRN's magnitude by 1 + damping * ln(factor) */
    bool is_trellis;           /* ExLlamaV3 has quantized it, */
    trellis_codebook codebook; /* with this codebook */
    error *err;
    bool failed;
};

PRINTF_LIKE(3) void checkpoint_fail(checkpoint *c, hearth_status status, const char *format, ...);

/* Moves `*name` past `start`, if it begins so. */
static inline bool name_take(const char **name, const char *start)
{
    bool found = strncmp(*name, start, strlen(start)) == 0;
    *name += found ? strlen(start) : 0;
    return found;
}

/* ---- checkpoint.c ---- */

json_t *checkpoint_read_json(const char *folder, const char *name, error *err);

/* Fills `tensors` and `memory`. */
bool checkpoint_open_tensors(checkpoint *c, const char *folder);

/* Zeroed items in `memory`; NULL is a failure. */
void *checkpoint_alloc(checkpoint *c, size_t count, size_t item_bytes);
/* Fails unless `t` is F32, F16 or BF16. */
bool checkpoint_require_floats(checkpoint *c, const safetensor *t);
void checkpoint_put_tensor(checkpoint *c, const source_tensor *tensor, tensor_origin origin);
/* These two take a key's whole name. */
void checkpoint_put_key(checkpoint *c, source_key key);
void checkpoint_set_general(checkpoint *c, const char *name, const char *text);

/* ---- checkpoint_config.c: reading fields, where null counts as absent, and writing keys ---- */

/* The object in the JSON text `defaults`, overlaid with `given` if that is an object. The caller releases it. */
json_t *config_with_defaults(checkpoint *c, const char *defaults, json_t *given);
const json_t *config_field(const json_t *object, const char *name);
int config_count(checkpoint *c, const char *name); /* required, and at least 1 */
int config_count_in(checkpoint *c, const json_t *object, const char *name, int fallback);
double config_number_in(checkpoint *c, const json_t *object, const char *name, double fallback);
bool config_is(const json_t *object, const char *name, const char *text);
bool config_flag(const checkpoint *c, const char *name);

/* Whether `layer_types` gives this layer this type. */
bool config_layer_is(checkpoint *c, int layer, const char *type);

/* The RoPE settings of global layers, wherever this config keeps them; may be NULL. */
const json_t *config_rope(const checkpoint *c);

/* Names lack the architecture's prefix. */
void checkpoint_set_count(checkpoint *c, const char *key, int count);
void checkpoint_set_number(checkpoint *c, const char *key, double number);
void checkpoint_set_flag(checkpoint *c, const char *key, bool flag);
void checkpoint_set_text(checkpoint *c, const char *key, const char *text);
void checkpoint_set_counts(checkpoint *c, const char *key, const int32_t *counts, int length);
void checkpoint_set_wide_counts(checkpoint *c, const char *key, const void *counts, size_t length); /* of 64 bits */
void checkpoint_set_layer_flags(checkpoint *c, const char *key, const char *type);
void checkpoint_copy_fields(checkpoint *c, const json_t *object, const key_rule *rules);

/* ---- checkpoint_glm5.c ---- */

extern const key_rule checkpoint_glm5_keys[];
extern const tensor_rule checkpoint_glm5_tensors[];
void checkpoint_add_glm5_keys(checkpoint *c);

/* ---- The other files ---- */

const checkpoint_family *checkpoint_find_family(checkpoint *c, const char *model_type);
extern const key_rule checkpoint_common_keys[];
extern const tensor_rule checkpoint_common_tensors[];

extern const key_rule checkpoint_deepseek4_keys[];
extern const tensor_rule checkpoint_deepseek4_tensors[];
extern const char checkpoint_deepseek4_template[];
void checkpoint_deepseek4_more_keys(checkpoint *c);

void checkpoint_add_rope(checkpoint *c);
bool checkpoint_find_mtp_block(checkpoint *c);
void checkpoint_add_tensors(checkpoint *c);

/* Adds the tensor `name`, made from one stored tensor or from one for each expert. `parts` is in `c->memory`. */
void checkpoint_add_changed(checkpoint *c, const char *name, const safetensor *const *parts, int part_count,
                            tensor_change change);

/* Makes blocks of MXFP4 from a checkpoint's 16 bytes of codes and one byte of scale for each. */
void checkpoint_pack_mxfp4(const uint8_t *codes, const uint8_t *scales, size_t blocks, uint8_t *to);

/* For each run of TRELLIS_BLOCK inputs or outputs, the stored run that it is. */
typedef struct block_order {
    size_t count, *from;
} block_order;

/* Given the stored counts, fills both in. False if the change does more than to move whole runs. */
bool checkpoint_move_blocks(checkpoint *c, tensor_change change, block_order *inputs, block_order *outputs);

/* ---- checkpoint_qwen4exp.c ---- */

void checkpoint_add_qwen4exp_keys(checkpoint *c);
bool checkpoint_take_qwen4exp_tensor(checkpoint *c, const safetensor *stored, int layer, const char *name);

/* ---- checkpoint_scaled.c ---- */

/* Whether `t` is a KEY.weight with a KEY.scale, and the other way round. */
bool checkpoint_is_scaled(const checkpoint *c, const safetensor *t);
bool checkpoint_is_scale(const checkpoint *c, const safetensor *t);

/* As checkpoint_add_changed, with no change. */
void checkpoint_add_scaled(checkpoint *c, const char *name, const safetensor *const *parts, int part_count);

/* ---- checkpoint_tower_tensors.c ---- */

typedef enum tower_layout { LAYOUT_GEMMA3, LAYOUT_GEMMA4, LAYOUT_GEMMA4_UNIFIED, LAYOUT_QWEN35 } tower_layout;

void checkpoint_add_tower_tensors(checkpoint *c, tower_layout layout);

/* ---- checkpoint_trellis.c ---- */

void checkpoint_add_trellis_keys(checkpoint *c, const json_t *settings);

/* Whether `t` is one of those that checkpoint_add_trellis reads beside KEY.trellis. */
bool checkpoint_is_beside_trellis(checkpoint *c, const safetensor *t);

/* As checkpoint_add_changed, for parts named KEY.trellis. */
void checkpoint_add_trellis(checkpoint *c, const char *name, const safetensor *const *parts, int part_count,
                            tensor_change change);
