/* What no rule can say of Qwen3.8-Flash-Next: its n-gram table, that table's hash, and the input of its MTP block. */
#include "format/checkpoint_parts.h"
#include "quant/trellis_lines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, MAX_HASH_ITEMS = 1024 };

/* A list that lives as long as the source; NULL if memory is short. */
static const safetensor **keep_parts(checkpoint *c, const safetensor *first, const safetensor *second)
{
    const safetensor **parts = checkpoint_alloc(c, 2, sizeof(const safetensor *));
    if (parts)
        parts[0] = first, parts[1] = second;
    return parts;
}

/* ---- Keys ---- */

/* A list gives its first item. */
static int first_count(checkpoint *c, const char *name)
{
    json_t *field = json_object_get(c->config, name);
    json_t *holder = json_pack("{sO}", name, json_is_array(field) ? json_array_get(field, 0) : field);
    if (!config_field(holder, name))
        checkpoint_fail(c, HEARTH_INVALID, "config.json: %s is missing", name);
    int count = config_count_in(c, holder, name, 0);
    json_decref(holder);
    return count;
}

static void add_ngram_keys(checkpoint *c)
{
    static const key_rule keys[] = {
        {"ngram_size", "ple.ngram_size", KEY_U32},
        {"heads_per_ngram", "ple.heads_per_ngram", KEY_U32},
        {"ple_conv_kernel_size", "ple.conv_kernel", KEY_U32},
        {0},
    };
    size_t layers = json_array_size(config_field(c->config, "ple_layer_ids"));
    if (layers > 1)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: ple_layer_ids lists more than one layer");
    if (!layers)
        return;
    checkpoint_set_counts(c, "ple.layers", &(int32_t){first_count(c, "ple_layer_ids") - 1}, 1);
    checkpoint_set_count(c, "ple.eos_token_id", first_count(c, "eos_token_id"));
    checkpoint_copy_fields(c, c->config, keys);
}

void checkpoint_add_qwen4exp_keys(checkpoint *c)
{
    static const key_rule keys[] = {
        {"hc_count", "hyper_connection.count", KEY_U32},
        {"hc_lowrank", "hyper_connection.low_rank", KEY_U32},
        {"indexer_n_heads", "attention.indexer.head_count", KEY_U32},
        {"indexer_head_dim", "attention.indexer.key_length", KEY_U32},
        {"indexer_budget", "attention.indexer.top_k", KEY_U32},
        {0},
    };
    checkpoint_copy_fields(c, c->config, keys);
    if (!config_is(c->config, "output_gate_type", "sigmoid"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: an output_gate_type other than sigmoid is not supported");

    int32_t strides[CHECKPOINT_MAX_LAYERS + 1];
    int blocks = c->layers + c->has_mtp_block;
    for (int layer = 0; layer < blocks; layer++) {
        bool attends = layer == c->layers || (config_field(c->config, "layer_types")
                                                  ? !config_layer_is(c, layer, "linear_attention")
                                                  : (layer + 1) % config_count(c, "full_attention_interval") == 0);
        strides[layer] = attends ? config_count(c, "indexer_compress_ratio") : 0;
    }
    checkpoint_set_counts(c, "attention.compress_ratios", strides, blocks);
    add_ngram_keys(c);
}

/* ---- The table. It is far larger than memory, so its shards stay where they are. ---- */

/* The shard of this number, given any; NULL if there is none. `number_at` is where that one's name has its own. */
static const safetensor *find_shard(checkpoint *c, const safetensor *any, const char *number_at, long number)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%ld%s", (int)(number_at - any->name), any->name, number, strrchr(any->name, '.'));
    return safetensors_find(c->tensors, name);
}

static source_tensor describe_table(checkpoint *c, const safetensor *t)
{
    enum { WORDS_PER_BIT = TRELLIS_LINE_VALUES / 16 };
    source_tensor table = {"per_layer_token_embd.weight", t->type, 2, {t->shape[1], 0, 1, 1}};
    int64_t bits = t->shape[1] / WORDS_PER_BIT;
    if (t->rank != 2 || !t->count || MAX(t->shape[0], t->shape[1]) > INT32_MAX) {
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s is not a table", t->name);
    } else if (c->is_trellis && strcmp(strrchr(t->name, '.'), ".trellis") == 0) {
        if (strcmp(t->dtype, "I16") != 0 || t->shape[1] % WORDS_PER_BIT != 1 || bits < 1 || bits > 8)
            checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s is not lines of 160 codes of 1 to 8 bits", t->name);
        else
            table.type = (quant_type)(QUANT_EXL3R_M1 + bits - 1);
        table.shape[0] = TRELLIS_LINE_VALUES;
    } else {
        checkpoint_require_floats(c, t);
    }
    return table;
}

/* `number_at` is NULL if `first` is the whole table. */
static void add_table(checkpoint *c, const safetensor *first, const char *number_at)
{
    source_tensor table = describe_table(c, first);
    int count = 1;
    while (number_at && find_shard(c, first, number_at, count))
        count++;
    const void **shards = checkpoint_alloc(c, (size_t)count, sizeof *shards);
    for (int i = 0; shards && i < count && !c->failed; i++) {
        const safetensor *t = i ? find_shard(c, first, number_at, i) : first;
        bool lines_fit = t->shape[0] == first->shape[0] || (i + 1 == count && t->shape[0] < first->shape[0]);
        if (strcmp(t->dtype, first->dtype) != 0 || t->rank != 2 || t->shape[1] != first->shape[1] || !lines_fit)
            checkpoint_fail(c, HEARTH_INVALID, "tensor %s differs in type or shape from the first shard", t->name);
        shards[i] = t->data;
        table.shape[1] += t->shape[0];
    }
    checkpoint_set_count(c, "embedding_length_per_layer_input", (int)table.shape[0]);
    checkpoint_put_tensor(c, &table, (tensor_origin){.shards = shards, .shard_lines = (int)first->shape[0]});
}

static bool is_table_ending(const char *text)
{
    return strcmp(text, ".weight") == 0 || strcmp(text, ".trellis") == 0;
}

/* `rest` is what follows the table's own name. */
static bool take_table(checkpoint *c, const safetensor *stored, const char *rest)
{
    if (is_table_ending(rest)) {
        add_table(c, stored, NULL);
        return true;
    }
    const char *number_at = rest;
    if (!name_take(&number_at, ".shard_"))
        return false;
    long number = strtol(number_at, NULL, 10);
    if (number < 0 || !is_table_ending(strrchr(rest, '.')) || find_shard(c, stored, number_at, number) != stored)
        return false;
    if (number == 0)
        add_table(c, stored, number_at);
    else if (!find_shard(c, stored, number_at, number - 1))
        checkpoint_fail(c, HEARTH_INVALID, "the shard before tensor %s is missing", stored->name);
    return true;
}

static bool take_ngram_part(checkpoint *c, const safetensor *stored, const char *name)
{
    static const struct {
        const char *name, *exl3_name, *key;
    } hash_parts[] = {
        {"layer_multipliers", "ngram_embedding.layer_multipliers", "ple.layer_multipliers"},
        {"ngram_heads_offsets", "ngram_embedding.head_offsets", "ple.head_offsets"},
        {"ngram_heads_vocab_sizes", "ngram_embedding.head_vocab_sizes", "ple.head_vocab_sizes"},
    };
    for (size_t i = 0; i < COUNT_OF(hash_parts); i++) {
        if (strcmp(name, hash_parts[i].name) != 0 && strcmp(name, hash_parts[i].exl3_name) != 0)
            continue;
        if (strcmp(stored->dtype, "I64") != 0 || stored->count > MAX_HASH_ITEMS)
            checkpoint_fail(c, HEARTH_INVALID, "tensor %s is not a short list of I64", stored->name);
        checkpoint_set_wide_counts(c, hash_parts[i].key, stored->data, stored->count);
        return true;
    }
    if (strcmp(name, "ngram_embedding.head_bias") == 0) {
        const safetensor **parts = keep_parts(c, stored, NULL);
        if (parts)
            checkpoint_add_changed(c, "per_layer_token_embd.bias", parts, 1, CHANGE_NONE);
        return true;
    }
    return name_take(&name, "ngram_embedding") && take_table(c, stored, name);
}

/* ---- The MTP block's two input matrices become one, as in GGUF ---- */

static bool join_inputs(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const safetensor *const *halves = context;
    size_t lines = (size_t)tensor->shape[1], half_bytes = halves[0]->bytes / lines;
    for (size_t i = 0; i < 2 * lines; i++)
        memcpy((char *)data + i * half_bytes, (const char *)halves[i % 2]->data + i / 2 * half_bytes, half_bytes);
    return true;
}

/* False unless both are there, and alike. */
static bool take_mtp_input(checkpoint *c, const safetensor *stored, int layer)
{
    const safetensor *e = safetensors_find(c->tensors, "mtp.fc_embedding.weight");
    const safetensor *h = safetensors_find(c->tensors, "mtp.fc_hidden.weight");
    if (!e || !h || (stored != e && stored != h) || !e->is_float || e->type == QUANT_F8_E4M3 || e->rank != 2 ||
        strcmp(e->dtype, h->dtype) != 0 || memcmp(e->shape, h->shape, sizeof e->shape) != 0)
        return false;
    if (stored == h)
        return true;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "blk.%d.nextn.eh_proj.weight", layer);
    source_tensor both = {name, e->type, 2, {2 * e->shape[1], e->shape[0], 1, 1}};
    checkpoint_put_tensor(c, &both, (tensor_origin){.make = join_inputs, .context = (void *)keep_parts(c, e, h)});
    return true;
}

bool checkpoint_take_qwen4exp_tensor(checkpoint *c, const safetensor *stored, int layer, const char *name)
{
    if (name_take(&name, "ple.ple_embedding."))
        return take_ngram_part(c, stored, name);
    return layer == c->layers && take_mtp_input(c, stored, layer);
}
