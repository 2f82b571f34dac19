/* Gives the tensors of an image encoder the names and layouts that they have in an mmproj file. */
#include "format/checkpoint_parts.h"
#include "format/checkpoint_tower.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 256, MOST_DIGITS = 6, CHANNELS = 3 };

typedef enum rework {
    AS_STORED,
    PLUS_ONE,
    CHANNELS_FIRST, /* the last axis holds a patch pixel by pixel, and is to hold it channel by channel */
    FIRST_FRAME,    /* of a convolution over two frames */
    SECOND_FRAME,
    AXES_FIRST, /* [position][axis][width] becomes [axis][position][width] */
} rework;

/* A '#' stands for a layer's number. What follows `from` in a name follows `to` too. Without `to` the tensor is passed
 * over. Every rule that fits is applied. A table ends with a zeroed rule. */
typedef struct name_rule {
    const char *from, *to;
    rework change;
} name_rule;

static const name_rule siglip_names[] = {
    {"embeddings.patch_embedding.", "v.patch_embd."},
    {"embeddings.position_embedding.", "v.position_embd."},
    {"embeddings.position_ids", NULL},
    {"encoder.layers.#.layer_norm1.", "v.blk.#.ln1."},
    {"encoder.layers.#.layer_norm2.", "v.blk.#.ln2."},
    {"encoder.layers.#.self_attn.q_proj.", "v.blk.#.attn_q."},
    {"encoder.layers.#.self_attn.k_proj.", "v.blk.#.attn_k."},
    {"encoder.layers.#.self_attn.v_proj.", "v.blk.#.attn_v."},
    {"encoder.layers.#.self_attn.out_proj.", "v.blk.#.attn_out."},
    {"encoder.layers.#.mlp.fc1.", "v.blk.#.ffn_up."},
    {"encoder.layers.#.mlp.fc2.", "v.blk.#.ffn_down."},
    {"post_layernorm.", "v.post_ln."},
    {"head.", NULL},
    {0},
};

static const name_rule gemma3_names[] = {
    {"mm_input_projection_weight", "mm.input_projection.weight"},
    {"mm_soft_emb_norm.weight", "mm.soft_emb_norm.weight", PLUS_ONE},
    {0},
};

static const name_rule gemma4_names[] = {
    {"patch_embedder.input_proj.weight", "v.patch_embd.weight", CHANNELS_FIRST},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight"},
    {"encoder.layers.#.input_layernorm.", "v.blk.#.ln1."},
    {"encoder.layers.#.post_attention_layernorm.", "v.blk.#.attn_post_norm."},
    {"encoder.layers.#.pre_feedforward_layernorm.", "v.blk.#.ln2."},
    {"encoder.layers.#.post_feedforward_layernorm.", "v.blk.#.ffn_post_norm."},
    {"encoder.layers.#.self_attn.q_proj.", "v.blk.#.attn_q."},
    {"encoder.layers.#.self_attn.k_proj.", "v.blk.#.attn_k."},
    {"encoder.layers.#.self_attn.v_proj.", "v.blk.#.attn_v."},
    {"encoder.layers.#.self_attn.o_proj.", "v.blk.#.attn_out."},
    {"encoder.layers.#.self_attn.q_norm.", "v.blk.#.attn_q_norm."},
    {"encoder.layers.#.self_attn.k_norm.", "v.blk.#.attn_k_norm."},
    {"encoder.layers.#.mlp.gate_proj.", "v.blk.#.ffn_gate."},
    {"encoder.layers.#.mlp.up_proj.", "v.blk.#.ffn_up."},
    {"encoder.layers.#.mlp.down_proj.", "v.blk.#.ffn_down."},
    {"std_bias", "v.std_bias"},
    {"std_scale", "v.std_scale"},
    {"embedding_projection.", "mm.input_projection."},
    {0},
};

static const name_rule gemma4_unified_names[] = {
    {"patch_ln1.", "v.patch_norm.1.", CHANNELS_FIRST},
    {"patch_dense.weight", "v.patch_embd.weight", CHANNELS_FIRST},
    {"patch_dense.bias", "v.patch_embd.bias"},
    {"patch_ln2.", "v.patch_norm.2."},
    {"pos_embedding", "v.position_embd.weight", AXES_FIRST},
    {"pos_norm.", "v.patch_norm.3."},
    {"embedding_projection.", "mm.input_projection."},
    {"multimodal_embedder.embedding_projection.", "mm.input_projection."},
    {0},
};

static const name_rule qwen35_names[] = {
    {"patch_embed.proj.weight", "v.patch_embd.weight", FIRST_FRAME},
    {"patch_embed.proj.weight", "v.patch_embd.weight.1", SECOND_FRAME},
    {"patch_embed.proj.bias", "v.patch_embd.bias"},
    {"pos_embed.", "v.position_embd."},
    {"blocks.#.norm1.", "v.blk.#.ln1."},
    {"blocks.#.norm2.", "v.blk.#.ln2."},
    {"blocks.#.attn.qkv.", "v.blk.#.attn_qkv."},
    {"blocks.#.attn.proj.", "v.blk.#.attn_out."},
    {"blocks.#.mlp.linear_fc1.", "v.blk.#.ffn_up."},
    {"blocks.#.mlp.linear_fc2.", "v.blk.#.ffn_down."},
    {"merger.norm.", "v.post_ln."},
    {"merger.linear_fc1.", "mm.0."},
    {"merger.linear_fc2.", "mm.2."},
    {0},
};

/* The parts of each kind of checkpoint that belong to its encoder. */
static const struct {
    tower_layout layout;
    const char *prefix;
    const name_rule *rules;
} parts[] = {
    {LAYOUT_GEMMA3, "vision_tower.", siglip_names},
    {LAYOUT_GEMMA3, "multi_modal_projector.", gemma3_names},
    {LAYOUT_GEMMA4, "vision_tower.", gemma4_names},
    {LAYOUT_GEMMA4, "embed_vision.", gemma4_names},
    {LAYOUT_GEMMA4_UNIFIED, "vision_embedder.", gemma4_unified_names},
    {LAYOUT_GEMMA4_UNIFIED, "embed_vision.", gemma4_unified_names},
    {LAYOUT_QWEN35, "visual.", qwen35_names},
};

/* ---- Data ---- */

typedef struct recipe {
    const safetensor *stored;
    rework change;
} recipe;

static size_t stored_index(const recipe *r, size_t index)
{
    const int64_t *shape = r->stored->shape;
    if (r->change == CHANNELS_FIRST) {
        size_t line = (size_t)shape[r->stored->rank - 1], pixels = line / CHANNELS, within = index % line;
        return index - within + within % pixels * CHANNELS + within / pixels;
    }
    if (r->change == FIRST_FRAME || r->change == SECOND_FRAME) {
        size_t frame = (size_t)(shape[3] * shape[4]);
        return (2 * (index / frame) + (r->change == SECOND_FRAME)) * frame + index % frame;
    }
    if (r->change == AXES_FIRST) {
        size_t positions = (size_t)shape[0], width = (size_t)shape[2], line = index / width;
        return (line % positions * (size_t)shape[1] + line / positions) * width + index % width;
    }
    return index;
}

static bool make(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const recipe *r = context;
    size_t size = quant_bytes(r->stored->type, 1), count = tensor->bytes / quant_bytes(tensor->type, 1);
    for (size_t i = 0; i < count; i++) {
        const char *from = (const char *)r->stored->data + stored_index(r, i) * size;
        if (r->change == PLUS_ONE) {
            float aligned, *to = (float *)data + i;
            memcpy(&aligned, from, size);
            quant_describe(r->stored->type)->decode(&aligned, to, 1);
            *to += 1;
        } else {
            memcpy((char *)data + i * size, from, size);
        }
    }
    return true;
}

/* False if the stored shape does not allow the change. */
static bool describe(const recipe *r, source_tensor *t)
{
    const safetensor *stored = r->stored;
    const int64_t *shape = stored->shape;
    if (r->change == FIRST_FRAME || r->change == SECOND_FRAME) {
        *t = (source_tensor){t->name, stored->type, 4, {shape[4], shape[3], shape[1], shape[0]}};
        return stored->rank == 5 && shape[2] == 2;
    }
    if (r->change == AXES_FIRST) {
        *t = (source_tensor){t->name, stored->type, 3, {shape[2], shape[0], shape[1], 1}};
        return stored->rank == 3;
    }
    *t = (source_tensor){t->name, r->change == PLUS_ONE ? QUANT_F32 : stored->type, MAX(stored->rank, 1), {1, 1, 1, 1}};
    for (int axis = 0; axis < MIN(stored->rank, 4); axis++)
        t->shape[axis] = shape[stored->rank - 1 - axis];
    return stored->rank <= 4 && (r->change != CHANNELS_FIRST || t->shape[0] % CHANNELS == 0);
}

static void add_reworked(checkpoint *c, const safetensor *stored, const char *name, rework change)
{
    recipe *r = checkpoint_alloc(c, 1, sizeof *r);
    source_tensor tensor = {.name = name};
    if (!r)
        return;
    *r = (recipe){stored, change};
    if (checkpoint_require_floats(c, stored) && (!stored->count || !describe(r, &tensor)))
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s has a shape that no such image encoder has", stored->name);
    tensor_origin origin = change ? (tensor_origin){.make = make, .context = r} : (tensor_origin){.data = stored->data};
    checkpoint_put_tensor(c, &tensor, origin);
}

/* ---- Names ---- */

/* False if the rule does not fit. */
static bool rename_by(const name_rule *rule, const char *name, char renamed[NAME_BYTES])
{
    const char *number = name;
    int digits = 0;
    for (const char *from = rule->from; *from; from++) {
        if (*from == '#') {
            for (number = name; digits < MOST_DIGITS && isdigit((unsigned char)*name); name++)
                digits++;
        } else if (*from != *name++) {
            return false;
        }
    }
    name_take(&name, "linear."); /* Gemma 4 wraps each matrix, to clip its input and output */
    const char *to = rule->to ? rule->to : "";
    int before = (int)strcspn(to, "#");
    snprintf(renamed, NAME_BYTES, "%.*s%.*s%s%.100s", before, to, digits, number, to + before + !!to[before], name);
    return true;
}

static void add_by_rules(checkpoint *c, const safetensor *stored, const char *name, const name_rule *rules)
{
    name_take(&name, "vision_model.");
    bool has_rule = false;
    for (const name_rule *rule = rules; rule->from; rule++) {
        char renamed[NAME_BYTES];
        if (!rename_by(rule, name, renamed))
            continue;
        has_rule = true;
        if (rule->to)
            add_reworked(c, stored, renamed, rule->change);
    }
    if (!has_rule)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has no place in the image encoder, and may change its output",
                        stored->name);
}

void checkpoint_add_tower_tensors(checkpoint *c, tower_layout layout)
{
    for (size_t i = 0; i < safetensors_count(c->tensors) && !c->failed; i++) {
        const safetensor *stored = safetensors_at(c->tensors, i);
        const char *name = stored->name;
        name_take(&name, "model.");
        for (size_t part = 0; part < COUNT_OF(parts); part++) {
            if (parts[part].layout == layout && name_take(&name, parts[part].prefix)) {
                add_by_rules(c, stored, name, parts[part].rules);
                break;
            }
        }
    }
}

bool checkpoint_add_siglip(source *out, const safetensors *tensors, const char *prefix, arena *memory, error *err)
{
    checkpoint c = {.out = out, .memory = memory, .err = err};
    for (size_t i = 0; i < safetensors_count(tensors) && !c.failed; i++) {
        const safetensor *stored = safetensors_at(tensors, i);
        const char *name = stored->name;
        if (name_take(&name, prefix))
            add_by_rules(&c, stored, name, siglip_names);
    }
    return !c.failed;
}
