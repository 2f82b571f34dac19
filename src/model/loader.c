#include "model/loader.h"

#include "format/trellis_keys.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The list is sorted by name. */
typedef struct tensor_use {
    const char *name;
    const source_tensor *tensor;
    source *file;
    const weight *loaded;
    bool skipped;
} tensor_use;

void *loader_alloc(loader *l, size_t count, size_t item_bytes)
{
    void *items = plan_failed(l->plan) ? NULL : arena_alloc(&l->model->memory, MAX(count, 1), item_bytes);
    if (!items)
        plan_fail(l->plan, HEARTH_NO_MEMORY, "out of memory");
    return items;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const tensor_use *)a)->name, ((const tensor_use *)b)->name);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* -1 for a tensor outside the blocks. */
static long block_of(const char *name)
{
    return starts_with(name, "blk.") ? strtol(name + strlen("blk."), NULL, 10) : -1;
}

static void list_from(loader *l, source *file, bool of_mtp_block)
{
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *tensor = source_tensor_at(file, i);
        if ((block_of(tensor->name) == l->model->layers) == of_mtp_block)
            l->tensors[l->tensor_count++] = (tensor_use){tensor->name, tensor, file};
    }
}

/* What a block's own file has outside the blocks belongs to that block too. */
static void list_beside_block(loader *l, source *file)
{
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *tensor = source_tensor_at(file, i);
        char *name = block_of(tensor->name) < 0 ? loader_alloc(l, NAME_BYTES, 1) : NULL;
        if (!name)
            continue;
        snprintf(name, NAME_BYTES, "blk.%d.%.100s", l->model->layers, tensor->name);
        if (!source_find_tensor(file, name))
            l->tensors[l->tensor_count++] = (tensor_use){name, tensor, file};
    }
}

static void list_tensors(loader *l)
{
    source *mtp_file = l->options->mtp_file ? l->options->mtp_file : l->file;
    l->tensors = loader_alloc(l, source_tensor_count(l->file) + source_tensor_count(mtp_file), sizeof *l->tensors);
    if (!l->tensors)
        return;
    list_from(l, l->file, false);
    list_from(l, mtp_file, true);
    if (mtp_file != l->file)
        list_beside_block(l, mtp_file);
    qsort(l->tensors, l->tensor_count, sizeof *l->tensors, compare_names);
}

/* A block in another file is read with the model's keys, and its tensors' shapes have to fit those. */
static void check_mtp_file(loader *l)
{
    const model *m = l->model;
    loader other = {.file = l->options->mtp_file, .model = l->model, .plan = l->plan, .layer = -1};
    key_text name = {"none"};
    key_string(source_find_key(other.file, "general.architecture"), 0, &name);
    if (strcmp(name.data, m->architecture) != 0)
        plan_fail(l->plan, HEARTH_INVALID, "its architecture is '%.40s', and the model's '%s'", name.data,
                  m->architecture);
    int layers = load_count(&other, "block_count", MAX_LAYERS) - load_count(&other, "nextn_predict_layers", MAX_LAYERS);
    if (layers != m->layers)
        plan_fail(l->plan, HEARTH_INVALID, "it follows %d layers, and the model has %d", layers, m->layers);
    l->blocks = MAX(l->blocks, m->layers + 1);
}

/* Early DeepSeek V4 files declare an MTP block that they neither hold nor count among their blocks. */
static int count_draft_blocks(loader *l)
{
    if (strcmp(l->model->architecture, "deepseek4") == 0 && model_find_mtp(l->file) == MTP_NONE)
        return 0;
    return load_count_or(l, "nextn_predict_layers", 0, l->blocks - 1);
}

void loader_begin(loader *l)
{
    model *m = l->model;
    l->layer = -1;
    l->blocks = load_count(l, "block_count", MAX_LAYERS);
    m->layers = l->blocks - count_draft_blocks(l);
    m->width = load_count(l, "embedding_length", MAX_WIDTH);
    m->trained_context = load_count(l, "context_length", MAX_CONTEXT);
    m->experts = load_count_or(l, "expert_count", 0, MAX_EXPERTS);
    m->experts_used = m->experts ? load_count(l, "expert_used_count", MIN(m->experts, MAX_USED)) : 0;
    l->epsilon = load_number(l, "attention.layer_norm_rms_epsilon", 0);
    if (l->epsilon == 0)
        plan_fail(l->plan, HEARTH_INVALID, "key %s.attention.layer_norm_rms_epsilon is missing or 0", m->architecture);
    if (!load_flag(l, "attention.causal", true))
        plan_fail(l->plan, HEARTH_UNSUPPORTED,
                  "this is an encoder (its attention is not causal), which is not supported");
    if (source_find_key(l->file, "prism.hadamard.version"))
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "weights rotated by a Hadamard transform are not supported");
    if (l->options->mtp_file)
        check_mtp_file(l);
    list_tensors(l);
}

void loader_begin_plain(loader *l)
{
    l->layer = -1;
    list_tensors(l);
}

bool loader_next_layer(loader *l)
{
    l->layer = plan_failed(l->plan) ? l->model->layers : l->layer + 1;
    plan_layer(l->plan, l->layer);
    return l->layer < l->model->layers;
}

/* ---- Tensors by name ---- */

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

made_name loader_name(const char *format, ...)
{
    made_name name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    return name;
}

made_name loader_full_name(const loader *l, const char *name)
{
    bool is_in_block = (l->layer >= 0 && l->layer < l->model->layers) || l->in_mtp_block;
    return is_in_block ? loader_name("blk.%d.%s", l->layer, name) : loader_name("%s", name);
}

static tensor_use *find_full(loader *l, const char *full)
{
    tensor_use wanted = {.name = full};
    return plan_failed(l->plan) ? NULL : bsearch(&wanted, l->tensors, l->tensor_count, sizeof wanted, compare_names);
}

static tensor_use *find_use(loader *l, const char *name)
{
    return find_full(l, loader_full_name(l, name).text);
}

/* The scales on one side of a trellis. */
static tensor_use *find_side(loader *l, const source_tensor *tiles, bool of_outputs)
{
    char name[TRELLIS_NAME_BYTES];
    source_tensor wanted = trellis_side_tensor(tiles, of_outputs, name);
    tensor_use *use = find_full(l, name);
    if (!use)
        plan_fail(l->plan, HEARTH_INVALID, "tensor %s is missing", name);
    else if (use->tensor->type != wanted.type || memcmp(use->tensor->shape, wanted.shape, sizeof wanted.shape) != 0)
        plan_fail(l->plan, HEARTH_INVALID, "tensor %s must be %lld x %lld values of F16", name,
                  (long long)wanted.shape[0], (long long)wanted.shape[1]);
    return plan_failed(l->plan) ? NULL : use;
}

bool loader_has(loader *l, const char *name)
{
    return find_use(l, name) != NULL;
}

void loader_skip(loader *l, const char *name)
{
    tensor_use *use = find_use(l, name);
    if (use)
        use->skipped = true;
    for (int of_outputs = 0; use && quant_is_trellis(use->tensor->type) && of_outputs < 2; of_outputs++) {
        tensor_use *side = find_side(l, use->tensor, of_outputs);
        if (side)
            side->skipped = true;
    }
}

static tensor_use *find_shaped(loader *l, const char *name, int inputs, int outputs, int matrices)
{
    tensor_use *use = find_use(l, name);
    if (!use) {
        plan_fail(l->plan, HEARTH_INVALID, "tensor %s is missing", loader_full_name(l, name).text);
        return NULL;
    }
    const int64_t *shape = use->tensor->shape;
    if (outputs == ANY_SIZE)
        outputs = (int)MAX(1, MIN(shape[1], MAX_VOCABULARY));
    const weight *kind = &(weight){.type = use->tensor->type};
    if (shape[0] == weight_padded(kind, inputs) && shape[1] == weight_padded(kind, outputs) && shape[2] == matrices &&
        shape[3] == 1 && use->tensor->bytes)
        return use;
    plan_fail(l->plan, HEARTH_INVALID, "tensor %s is %lld x %lld x %lld, but the model's keys call for %d x %d x %d",
              use->tensor->name, (long long)shape[0], (long long)shape[1], (long long)shape[2] * shape[3], inputs,
              outputs, matrices);
    return NULL;
}

static weight *shape_of(loader *l, const source_tensor *tensor)
{
    weight *w = loader_alloc(l, 1, sizeof *w);
    if (!w)
        return NULL;
    *w = (weight){.name = tensor->name,
                  .type = tensor->type,
                  .inputs = (int)tensor->shape[0],
                  .outputs = (int)tensor->shape[1],
                  .matrices = (int)tensor->shape[2],
                  .matrix_bytes = tensor->bytes / (size_t)tensor->shape[2],
                  .mapped = tensor->mapped || tensor->shard_lines,
                  .shard_lines = tensor->shard_lines};
    return w;
}

static weight *weight_of(loader *l, const tensor_use *use)
{
    weight *w = shape_of(l, use->tensor);
    if (!w || l->options->shapes_only)
        return w;
    error why = {0};
    w->data = source_tensor_data(use->file, use->tensor, &why);
    if (w->data)
        return w;
    plan_fail(l->plan, why.status, "%s", why.message);
    return NULL;
}

/* NAME.scale beside NAME.weight has a factor for each matrix, as NVFP4 and FP8 conversions need. */
static const float *load_scales(loader *l, const char *name, int matrices)
{
    if (!ends_with(name, ".weight"))
        return NULL;
    made_name companion = loader_name("%.*s.scale", (int)(strlen(name) - strlen(".weight")), name);
    const tensor_use *use = find_use(l, companion.text);
    const weight *scales = use && !use->loaded ? load_floats(l, companion.text, matrices, 1) : NULL;
    return scales ? scales->data : NULL;
}

static const uint16_t *load_side(loader *l, const source_tensor *tiles, bool of_outputs)
{
    tensor_use *use = find_side(l, tiles, of_outputs);
    if (use)
        use->loaded = weight_of(l, use);
    return use && use->loaded ? use->loaded->data : NULL;
}

static void require_exl3_keys(loader *l, const tensor_use *use, const weight *w)
{
    static const char *const keys[] = {TRELLIS_VERSION_KEY, TRELLIS_CODEBOOK_KEY};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!source_find_key(use->file, keys[i]))
            plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s has type number %u, which is EXL3 only with the key %s",
                      w->name, (unsigned)w->type, keys[i]);
}

static void complete_trellis(loader *l, const tensor_use *use, weight *w)
{
    require_exl3_keys(l, use, w);
    w->in_scales = load_side(l, use->tensor, false);
    w->out_scales = load_side(l, use->tensor, true);
}

const weight *load_matrices(loader *l, const char *name, int inputs, int outputs, int matrices)
{
    tensor_use *use = find_shaped(l, name, inputs, outputs, matrices);
    if (!use || use->loaded)
        return use ? use->loaded : NULL;
    weight *w = weight_of(l, use);
    if (w && quant_is_trellis(w->type)) {
        w->inputs = inputs;
        w->outputs = outputs == ANY_SIZE ? w->outputs : outputs;
        complete_trellis(l, use, w);
    } else if (w) {
        w->scales = load_scales(l, name, matrices);
    }
    return use->loaded = plan_failed(l->plan) ? NULL : w;
}

const weight *load_table(loader *l, const char *name, int width, int lines)
{
    tensor_use *use = find_shaped(l, name, width, lines, 1);
    if (use && quant_is_exl3(use->tensor->type))
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s is %s, which only %s can be", use->tensor->name,
                  quant_describe(use->tensor->type)->name,
                  quant_is_trellis(use->tensor->type) ? "the matrix of a product" : "an n-gram table");
    else if (use && !use->loaded)
        use->loaded = weight_of(l, use);
    return use ? use->loaded : NULL;
}

const weight *load_flat(loader *l, const char *name, int width, int lines)
{
    tensor_use *use = find_use(l, name);
    const source_tensor *t = use ? use->tensor : NULL;
    bool fits = t && !quant_is_exl3(t->type) && width % quant_describe(t->type)->block_values == 0 &&
                t->bytes == quant_bytes(t->type, (size_t)width) * (size_t)lines;
    if (!fits)
        return load_table(l, name, width, lines); /* to fail in the usual words */
    weight *w = weight_of(l, use);
    if (w)
        *w = (weight){t->name, t->type, width, lines, 1, t->bytes, w->data, .mapped = t->mapped};
    return use->loaded = w;
}

const weight *load_lookup_table(loader *l, const char *name, int width)
{
    const tensor_use *found = find_use(l, name);
    tensor_use *use = find_shaped(l, name, width, found ? (int)found->tensor->shape[1] : 1, 1);
    weight *w = !use ? NULL : use->tensor->shard_lines ? shape_of(l, use->tensor) : weight_of(l, use);
    if (!w)
        return NULL;
    if (quant_is_exl3(w->type))
        require_exl3_keys(l, use, w);
    w->shards = source_shards(use->file, use->tensor);
    w->scales = load_scales(l, name, 1);
    return use->loaded = w;
}

const weight *load_matrix(loader *l, const char *name, int inputs, int outputs)
{
    return load_matrices(l, name, inputs, outputs, 1);
}

const weight *load_groups(loader *l, const char *name, int inputs, int outputs, int matrices)
{
    const tensor_use *use = find_use(l, name);
    if (!use || use->tensor->shape[2] > 1 || matrices == 1)
        return load_matrices(l, name, inputs, outputs, matrices);
    const weight *tall = load_table(l, name, inputs, outputs * matrices);
    weight *w = tall ? loader_alloc(l, 1, sizeof *w) : NULL;
    if (!w)
        return NULL;
    *w = *tall;
    w->outputs = outputs;
    w->matrices = matrices;
    w->matrix_bytes = weight_matrix_bytes(w);
    return w;
}

const weight *loader_new_weight(loader *l, const weight *shape, void **data)
{
    *data = NULL;
    weight *w = loader_alloc(l, 1, sizeof *w);
    if (!w)
        return NULL;
    *w = *shape;
    w->matrix_bytes = weight_line_bytes(w) * (size_t)w->outputs;
    w->mapped = false;
    if (!l->options->shapes_only)
        *data = loader_alloc(l, (size_t)w->matrices, w->matrix_bytes);
    w->data = *data;
    return plan_failed(l->plan) ? NULL : w;
}

const weight *load_floats(loader *l, const char *name, int length, int lines)
{
    const weight *stored = load_table(l, name, length, lines);
    if (!stored || stored->type == QUANT_F32)
        return stored;
    weight shape = *stored;
    shape.type = QUANT_F32;
    void *values;
    const weight *floats = loader_new_weight(l, &shape, &values);
    if (values)
        quant_describe(stored->type)->decode(stored->data, values, (size_t)length * (size_t)lines);
    if (floats)
        find_use(l, name)->loaded = floats;
    return floats;
}

const weight *load_optional_floats(loader *l, const char *name, int length, int lines)
{
    return loader_has(l, name) ? load_floats(l, name, length, lines) : NULL;
}

norm load_norm(loader *l, const char *name, int width)
{
    return (norm){.epsilon = l->epsilon, .gain = load_floats(l, name, width, 1)};
}

static void cut_out_scales(loader *l, const weight *whole, int first, weight *part)
{
    if (first % TRELLIS_BLOCK)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s cannot be EXL3: this model needs it cut within a block",
                  whole->name);
    size_t length = (size_t)weight_padded(part, part->outputs);
    uint16_t *scales = whole->data ? loader_alloc(l, (size_t)part->matrices, length * sizeof *scales) : NULL;
    for (int m = 0; scales && m < part->matrices; m++)
        memcpy(scales + (size_t)m * length, weight_out_scales(whole, m) + first, length * sizeof *scales);
    part->out_scales = scales;
}

const weight *load_part(loader *l, const weight *whole, int first, int count)
{
    weight *part = whole ? loader_alloc(l, 1, sizeof *part) : NULL;
    if (!part)
        return NULL;
    *part = *whole;
    part->outputs = count;
    if (whole->matrices == 1)
        part->matrix_bytes = weight_bytes(part);
    if (whole->data)
        part->data = weight_line(whole, 0, first);
    if (quant_is_trellis(whole->type))
        cut_out_scales(l, whole, first, part);
    return part;
}

const weight *load_one_matrix(loader *l, const weight *whole, int matrix)
{
    weight *one = loader_alloc(l, 1, sizeof *one);
    if (!one)
        return NULL;
    *one = *whole;
    one->matrices = 1;
    one->data = whole->data ? weight_line(whole, matrix, 0) : NULL;
    one->scales = whole->scales ? whole->scales + matrix : NULL;
    one->in_scales = whole->in_scales ? weight_in_scales(whole, matrix) : NULL;
    one->out_scales = whole->out_scales ? weight_out_scales(whole, matrix) : NULL;
    return one;
}

/* ---- Tensors that are left over ---- */

/* Draft blocks, image and sound encoders, and the calibration of engines that round activations to 4 or 8 bits. */
bool loader_ignores(const loader *l, const char *name)
{
    if (block_of(name) >= l->model->layers && block_of(name) < l->blocks)
        return true;
    bool is_for_sound = starts_with(name, "a.") || starts_with(name, "mm.a.");
    bool is_for_images = starts_with(name, "v.") || starts_with(name, "mm.");
    return is_for_sound || (is_for_images && !l->is_tower) || ends_with(name, ".input_scale");
}

void loader_finish(loader *l)
{
    for (size_t i = 0; i < l->tensor_count && !plan_failed(l->plan); i++) {
        const tensor_use *use = &l->tensors[i];
        const char *name = use->name;
        if (!use->loaded && !use->skipped && !loader_ignores(l, name))
            plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s has no place in a %s model, and may change its output",
                      name, l->model->architecture);
    }
}
