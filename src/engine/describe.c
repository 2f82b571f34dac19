/* What a model is. */
#include "engine/engine.h"
#include "engine/infill.h"
#include "engine/policy.h"

static const char *text_key(const source *file, const char *name)
{
    key_text text;
    return key_string(source_find_key(file, name), 0, &text) ? text.data : "";
}

void engine_describe_file(hearth_model *m)
{
    hearth_info *info = &m->info;
    *info = (hearth_info){
        .name = text_key(m->file, "general.name"),
        .architecture = text_key(m->file, "general.architecture"),
        .weight_type = "",
        .begin_token = -1,
        .end_token = -1,
        .device = "",
        .key_type = "",
        .value_type = "",
        .can_infill = engine_can_infill(m),
    };
    uint64_t type_bytes[QUANT_EXL3_LIMIT] = {0}, most = 0;
    for (size_t i = 0; i < source_tensor_count(m->file); i++) {
        const source_tensor *tensor = source_tensor_at(m->file, i);
        info->parameters += (uint64_t)(tensor->shape[0] * tensor->shape[1] * tensor->shape[2] * tensor->shape[3]);
        info->file_bytes += tensor->bytes;
        type_bytes[tensor->type] += tensor->bytes;
        if (type_bytes[tensor->type] > most) {
            most = type_bytes[tensor->type];
            info->weight_type = quant_describe(tensor->type)->name;
        }
    }
    if (m->words) {
        tokenizer_info words = tokenizer_describe(m->words);
        info->vocabulary = words.size;
        info->begin_token = words.begin;
        info->end_token = words.end;
        info->adds_begin = words.adds_begin;
    }
}

const hearth_info *hearth_describe(const hearth_model *m)
{
    return &m->info;
}

const hearth_memory *hearth_memory_at(const hearth_model *m, int index)
{
    if (m->policy)
        return index == 0 ? &m->policy->use : NULL;
    if (index >= m->where.use_count)
        return division_remote_memory(m->shares, index - m->where.use_count);
    return index >= 0 ? &m->where.uses[index] : NULL;
}
