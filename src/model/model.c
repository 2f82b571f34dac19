#include "model/model.h"

#include "model/families.h"

#include <stdlib.h>
#include <string.h>

typedef struct family {
    const char *architecture;
    void (*build)(loader *l);
} family;

static const family families[] = {
    {"deepseek2", deepseek2_build}, {"deepseek4", deepseek4_build}, {"gemma3", gemma3_build},
    {"gemma4", gemma4_build},       {"glm4moe", glm4moe_build},     {"glm5-next", glm5_next_build},
    {"glm5next", glm5_next_build},  {"gpt-oss", gpt_oss_build},     {"granite", granite_build},
    {"granitemoe", granite_build},  {"lfm2", lfm2_build},           {"lfm2moe", lfm2_build},
    {"llama", llama_build},         {"mistral3", mistral3_build},   {"phi3", phi3_build},
    {"qwen2", qwen2_build},         {"qwen3", qwen3_build},         {"qwen3moe", qwen3_build},
    {"qwen35", qwen35_build},       {"qwen35moe", qwen35_build},    {"qwen4exp", qwen4exp_build},
};

static const family *find_family(const source *file, error *err)
{
    key_text name;
    if (!key_string(source_find_key(file, "general.architecture"), 0, &name)) {
        error_set(err, HEARTH_INVALID, "key general.architecture is missing, so this is not a model");
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strcmp(families[i].architecture, name.data) == 0)
            return &families[i];
    bytes known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        bytes_format(&known, "%s%s", i ? ", " : "", families[i].architecture);
    error_set(err, HEARTH_UNSUPPORTED, "unknown architecture '%.40s'; Hearth runs %s", name.data,
              known.failed ? "others" : known.data);
    bytes_free(&known);
    return NULL;
}

static bool build(model *m, const family *f, source *file, const model_options *options, error *err)
{
    loader l = {.file = file, .options = options, .model = m, .plan = plan_begin(&m->memory, err)};
    if (!l.plan)
        return false;
    m->architecture = f->architecture;
    loader_begin(&l);
    adapted_begin(&l);
    f->build(&l);
    loader_finish(&l);
    adapted_finish(&l);
    m->plan = plan_finish(l.plan);
    return m->plan && (!options->mtp_file || m->plan->draft_steps ||
                       FAIL(err, HEARTH_UNSUPPORTED, "Hearth knows no MTP block for a %s model", f->architecture));
}

model *model_open(source *file, const model_options *options, error *err)
{
    const family *f = find_family(file, err);
    if (!f)
        return NULL;
    if (model_find_mtp(file) == MTP_ALONE) {
        error_set(err, HEARTH_INVALID, "the file holds only an MTP block: give it with -md, beside its model");
        return NULL;
    }
    model *m = calloc(1, sizeof *m);
    if (m ? build(m, f, file, options, err) : FAIL_NO_MEMORY(err))
        return m;
    model_close(m);
    return NULL;
}

void model_close(model *m)
{
    if (!m)
        return;
    bytes_free(&m->scale_columns);
    arena_free(&m->memory);
    free(m);
}

mtp_content model_find_mtp(const source *file)
{
    bool has_block = false, has_layers = false;
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const char *name = source_tensor_at(file, i)->name;
        has_block |= strstr(name, ".nextn.") != NULL;
        has_layers |= strncmp(name, "blk.0.", strlen("blk.0.")) == 0;
    }
    return !has_block ? MTP_NONE : has_layers ? MTP_WITH_MODEL : MTP_ALONE;
}
