/* Reshapes stored tensors. Every change picks lines and columns from each stored matrix, and may then transpose. */
#include "base/file.h"
#include "format/checkpoint_parts.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MXFP4_VALUES = 32, MXFP4_CODE_BYTES = 16 };

/* Picks `count` of `stored` indices: first, first + step and so on. From `swap_from` on, each run of
 * outer * inner * unit indices first has its two slower axes exchanged. */
typedef struct axis {
    size_t stored, count, first, step;
    size_t swap_from, outer, inner, unit; /* no swap if `unit` is 0 */
} axis;

typedef enum value_change { VALUE_SAME, VALUE_PLUS_ONE, VALUE_MINUS_EXP } value_change;

typedef struct recipe {
    const safetensor *const *parts; /* one, or one for each matrix */
    const safetensor *scales;       /* for MXFP4, whose columns are whole blocks */
    size_t part_count, matrices;
    axis lines, columns; /* a vector is a matrix with one column */
    bool is_vector, transposed, as_floats;
    value_change values;
} recipe;

static axis whole_axis(size_t count)
{
    return (axis){.stored = count, .count = count, .step = 1};
}

static bool is_whole(const axis *a)
{
    return a->count == a->stored && !a->unit;
}

static size_t stored_index(const axis *a, size_t index)
{
    if (a->unit && index >= a->swap_from) {
        size_t within = (index - a->swap_from) % (a->outer * a->inner * a->unit);
        size_t slot = within / a->unit;
        index += (slot % a->outer * a->inner + slot / a->outer) * a->unit - slot * a->unit;
    }
    return a->first + index * a->step;
}

/* ---- Making the data ---- */

static size_t stored_line(const recipe *r, size_t matrix, size_t line)
{
    return (r->part_count > 1 ? 0 : matrix * r->lines.stored) + stored_index(&r->lines, line);
}

/* The checkpoint packs neighbours into a byte; GGUF packs values 16 apart, after the block's scale. */
void checkpoint_pack_mxfp4(const uint8_t *codes, const uint8_t *scales, size_t blocks, uint8_t *to)
{
    for (size_t block = 0; block < blocks; block++, codes += MXFP4_CODE_BYTES) {
        *to++ = scales[block];
        for (int i = 0; i < MXFP4_CODE_BYTES; i++) {
            int shift = i % 2 * 4;
            *to++ = (uint8_t)((codes[i / 2] >> shift & 15) | (codes[i / 2 + 8] >> shift & 15) << 4);
        }
    }
}

static void make_mxfp4_line(const recipe *r, size_t line, uint8_t *to)
{
    size_t blocks = r->columns.count / MXFP4_VALUES;
    const uint8_t *codes = r->parts[0]->data, *scales = r->scales->data;
    checkpoint_pack_mxfp4(codes + line * blocks * MXFP4_CODE_BYTES, scales + line * blocks, blocks, to);
}

static void make_line(const recipe *r, const char *from, char *to, size_t stride_bytes)
{
    const quant_info *type = quant_describe(r->parts[0]->type);
    size_t size = (size_t)type->block_bytes;
    if (!r->as_floats && !r->transposed && is_whole(&r->columns)) {
        memcpy(to, from, r->columns.count * size);
        return;
    }
    for (size_t column = 0; column < r->columns.count; column++, to += stride_bytes) {
        const char *item = from + stored_index(&r->columns, column) * size;
        float x = 0;
        if (r->as_floats) {
            type->decode(item, &x, 1);
            x = r->values == VALUE_PLUS_ONE ? x + 1 : r->values == VALUE_MINUS_EXP ? -expf(x) : x;
            memcpy(to, &x, sizeof x);
        } else {
            memcpy(to, item, size);
        }
    }
}

static bool make(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const recipe *r = context;
    size_t line_bytes = quant_bytes(tensor->type, r->columns.count);
    for (size_t matrix = 0; matrix < r->matrices; matrix++) {
        const safetensor *part = r->parts[r->part_count > 1 ? matrix : 0];
        char *to = (char *)data + matrix * r->lines.count * line_bytes;
        for (size_t line = 0; line < r->lines.count; line++) {
            if (r->scales) {
                make_mxfp4_line(r, stored_line(r, matrix, line), (uint8_t *)to + line * line_bytes);
                continue;
            }
            const char *from = part->data;
            from += stored_line(r, matrix, line) * quant_bytes(part->type, r->columns.stored);
            size_t size = quant_bytes(tensor->type, 1);
            make_line(r, from, to + line * (r->transposed ? size : line_bytes),
                      r->transposed ? r->lines.count * size : size);
        }
    }
    for (size_t i = 0; i < r->part_count; i++)
        file_release_pages(r->parts[i]->data, r->parts[i]->bytes);
    return true;
}

/* ---- Working out a recipe. Each of these is false if the stored shape does not allow the change. ---- */

static bool take_half(axis *a, size_t first, size_t step)
{
    a->count = a->stored / 2;
    a->first = first;
    a->step = step;
    return a->stored % 2 == 0;
}

static bool pair_up(checkpoint *c, axis *a)
{
    size_t head = (size_t)c->head_size;
    a->outer = 2;
    a->inner = head / 2;
    a->unit = 1;
    return head >= 2 && head % 2 == 0 && a->stored % head == 0;
}

static bool spread_delta_heads(checkpoint *c, axis *a, bool after_queries_and_keys)
{
    size_t key_heads = (size_t)config_count(c, "linear_num_key_heads");
    size_t heads = (size_t)config_count(c, "linear_num_value_heads");
    a->swap_from = after_queries_and_keys ? 2 * key_heads * (size_t)config_count(c, "linear_key_head_dim") : 0;
    if (a->swap_from >= a->stored || (a->stored - a->swap_from) % heads || heads % key_heads)
        return false;
    a->outer = key_heads;
    a->inner = heads / key_heads;
    a->unit = a->inner > 1 ? (a->stored - a->swap_from) / heads : 0;
    return true;
}

static bool drop_middle_axis(recipe *r)
{
    bool fits = r->lines.stored == 1;
    r->lines = whole_axis(r->matrices);
    r->matrices = 1;
    r->as_floats = true;
    return fits;
}

static bool split_indexer(checkpoint *c, axis *a, bool queries)
{
    size_t size = (size_t)config_count(c, "indexer_head_dim"), all = size * (size_t)config_count(c, "indexer_n_heads");
    a->first = queries ? 0 : all;
    a->count = queries ? all : size;
    return a->stored == all + size;
}

static bool split_latent(checkpoint *c, recipe *r, bool keys)
{
    size_t key_size = (size_t)config_count(c, "qk_nope_head_dim"), value_size = (size_t)config_count(c, "v_head_dim");
    size_t heads = (size_t)config_count(c, "num_attention_heads");
    bool fits = r->matrices == 1 && !r->is_vector && r->lines.stored == heads * (key_size + value_size);
    r->matrices = heads;
    r->lines = whole_axis(key_size + value_size);
    r->lines.count = keys ? key_size : value_size;
    r->lines.first = keys ? 0 : key_size;
    r->transposed = keys;
    return fits;
}

/* NAME_blocks is [experts][outputs][blocks][16] bytes, and NAME_scales has one byte for each block. */
static bool find_scales(checkpoint *c, recipe *r)
{
    const safetensor *codes = r->parts[0];
    char name[256];
    snprintf(name, sizeof name, "%.*sscales", (int)(strlen(codes->name) - strlen("blocks")), codes->name);
    r->scales = safetensors_find(c->tensors, name);
    r->matrices = (size_t)codes->shape[0];
    r->lines = whole_axis((size_t)codes->shape[1]);
    r->columns = whole_axis((size_t)codes->shape[2] * MXFP4_VALUES);
    return r->scales && codes->bytes == codes->count && codes->shape[3] == MXFP4_CODE_BYTES &&
           r->scales->bytes == codes->bytes / MXFP4_CODE_BYTES;
}

static bool take_expert_outputs(checkpoint *c, recipe *r, tensor_change change)
{
    int rank = r->parts[0]->rank;
    if (rank == 4 && !find_scales(c, r))
        return false;
    r->transposed = rank == 3;
    r->as_floats = rank == 2;
    axis *outputs = rank == 4 ? &r->lines : &r->columns;
    return change == CHANGE_EXPERT_OUTPUTS || take_half(outputs, change == CHANGE_EXPERT_ODD, 2);
}

static bool apply_change(checkpoint *c, recipe *r, tensor_change change)
{
    switch (change) {
    case CHANGE_NONE:
        return true;
    case CHANGE_TO_IDS:
        return false;
    case CHANGE_TO_FLOATS:
        r->as_floats = true;
        return true;
    case CHANGE_TAPS:
        return drop_middle_axis(r);
    case CHANGE_DECAY:
        r->values = VALUE_MINUS_EXP;
        return r->is_vector;
    case CHANGE_PAIR_UP:
        return pair_up(c, &r->lines);
    case CHANGE_FIRST_HALF:
    case CHANGE_SECOND_HALF:
        return take_half(&r->lines, change == CHANGE_FIRST_HALF ? 0 : r->lines.stored / 2, 1);
    case CHANGE_DELTA_HEADS:
    case CHANGE_DELTA_QKV:
        return spread_delta_heads(c, &r->lines, change == CHANGE_DELTA_QKV);
    case CHANGE_DELTA_TAPS:
        return drop_middle_axis(r) && spread_delta_heads(c, &r->lines, true);
    case CHANGE_DELTA_DECAY:
        r->values = VALUE_MINUS_EXP;
        return r->is_vector && spread_delta_heads(c, &r->lines, false);
    case CHANGE_DELTA_INPUTS:
        return spread_delta_heads(c, &r->columns, false);
    case CHANGE_INDEX_QUERIES:
    case CHANGE_INDEX_KEY:
        return split_indexer(c, &r->lines, change == CHANGE_INDEX_QUERIES);
    case CHANGE_LATENT_KEYS:
    case CHANGE_LATENT_VALUES:
        return split_latent(c, r, change == CHANGE_LATENT_KEYS);
    case CHANGE_EXPERT_OUTPUTS:
    case CHANGE_EXPERT_EVEN:
    case CHANGE_EXPERT_ODD:
        return take_expert_outputs(c, r, change);
    }
    return false;
}

static bool order_blocks(checkpoint *c, const axis *a, block_order *order)
{
    order->count = a->count / TRELLIS_BLOCK;
    order->from = checkpoint_alloc(c, order->count + 1, sizeof *order->from);
    for (size_t block = 0; order->from && block < order->count; block++)
        order->from[block] = stored_index(a, block * TRELLIS_BLOCK) / TRELLIS_BLOCK;
    return (a->count | a->first | a->swap_from | a->unit) % TRELLIS_BLOCK == 0;
}

bool checkpoint_move_blocks(checkpoint *c, tensor_change change, block_order *inputs, block_order *outputs)
{
    recipe r = {.matrices = 1,
                .lines = whole_axis(outputs->count * TRELLIS_BLOCK),
                .columns = whole_axis(inputs->count * TRELLIS_BLOCK)};
    return change < CHANGE_LATENT_KEYS && apply_change(c, &r, change) && !r.as_floats &&
           order_blocks(c, &r.columns, inputs) && order_blocks(c, &r.lines, outputs);
}

static recipe plain_recipe(const safetensor *const *parts, int part_count)
{
    const safetensor *t = parts[0];
    bool stacked = t->rank == 3, is_vector = t->rank <= 1;
    return (recipe){.parts = parts,
                    .part_count = (size_t)part_count,
                    .matrices = stacked ? (size_t)t->shape[0] : (size_t)part_count,
                    .lines = whole_axis((size_t)t->shape[stacked]),
                    .columns = whole_axis((size_t)t->shape[stacked + 1]),
                    .is_vector = is_vector,
                    .as_floats = is_vector};
}

static source_tensor describe(const recipe *r, const char *name)
{
    int64_t lines = (int64_t)r->lines.count, columns = (int64_t)r->columns.count;
    bool lines_fastest = r->transposed || r->is_vector;
    source_tensor t = {.name = name,
                       .type = r->scales      ? QUANT_MXFP4
                               : r->as_floats ? QUANT_F32
                                              : r->parts[0]->type,
                       .rank = r->matrices > 1 ? 3 : 2 - r->is_vector,
                       .shape = {lines_fastest ? lines : columns, lines_fastest ? columns : lines, 1, 1}};
    t.shape[2] = (int64_t)r->matrices;
    return t;
}

static bool can_be_mapped(const recipe *r, quant_type type)
{
    const safetensor *t = r->parts[0];
    return r->part_count == 1 && !r->scales && type == t->type && r->values == VALUE_SAME && !r->transposed &&
           is_whole(&r->lines) && is_whole(&r->columns);
}

static bool is_shifted_norm(const checkpoint *c, const char *name)
{
    return c->family->norms_less_one && strstr(name, "norm") && !strstr(name, "ssm_norm");
}

/* An id beyond I32 becomes its nearest number, which no model takes either. */
static bool make_ids(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const char *from = context;
    for (size_t i = 0; i < tensor->bytes / sizeof(int32_t); i++) {
        int64_t id;
        memcpy(&id, from + i * sizeof id, sizeof id);
        ((int32_t *)data)[i] = (int32_t)MAX(MIN(id, INT32_MAX), INT32_MIN);
    }
    return true;
}

static void add_ids(checkpoint *c, const char *name, const safetensor *t)
{
    bool is_wide = strcmp(t->dtype, "I64") == 0;
    if (t->rank != 2 || (!is_wide && strcmp(t->dtype, "I32") != 0))
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s is not a table of I32 or I64", t->name);
    source_tensor tensor = {name, QUANT_I32, 2, {t->shape[1], t->shape[0], 1, 1}};
    checkpoint_put_tensor(c, &tensor,
                          (tensor_origin){is_wide ? NULL : t->data, is_wide ? make_ids : NULL, (void *)t->data});
}

void checkpoint_add_changed(checkpoint *c, const char *name, const safetensor *const *parts, int part_count,
                            tensor_change change)
{
    const safetensor *t = parts[0];
    if (change == CHANGE_TO_IDS) {
        add_ids(c, name, t);
        return;
    }
    if (change == CHANGE_NONE && checkpoint_is_scaled(c, t)) {
        checkpoint_add_scaled(c, name, parts, part_count);
        return;
    }
    bool is_mxfp4 = t->rank == 4 && change >= CHANGE_EXPERT_OUTPUTS;
    if (!is_mxfp4 && !checkpoint_require_floats(c, t))
        return;
    recipe *r = checkpoint_alloc(c, 1, sizeof *r);
    if (!r)
        return;
    *r = plain_recipe(parts, part_count);
    if (r->is_vector && is_shifted_norm(c, name))
        r->values = VALUE_PLUS_ONE;
    bool rank_fits = is_mxfp4 || t->rank <= (part_count > 1 ? 2 : 3);
    if (!rank_fits || t->count == 0 || !apply_change(c, r, change))
        checkpoint_fail(c, HEARTH_INVALID, "the shape of tensor %s does not fit config.json", t->name);
    if (c->failed)
        return;
    source_tensor tensor = describe(r, name);
    tensor_origin origin = {.make = make, .context = r};
    if (can_be_mapped(r, tensor.type))
        origin = (tensor_origin){.data = t->data};
    checkpoint_put_tensor(c, &tensor, origin);
}
