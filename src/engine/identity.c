/* The fingerprint under which conversations are saved. Saved files hold it, so it is made from the model's file and
 * the options, and not from how this release happens to plan them. */
#include "base/file.h"
#include "base/private_file.h"
#include "engine/engine.h"
#include "quant/half.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WHOLE_MODEL_BYTES = 256 << 20, SAMPLES = 4, SAMPLE_BYTES = 1024, WHOLE_TENSOR_BYTES = 16 << 10 };

static fingerprint add_text(fingerprint sum, const char *text)
{
    return fingerprint_add(sum, text, text ? strlen(text) : 0);
}

/* The order of the keys does not count, since an override may change it. */
static fingerprint sum_keys(const source *file, const char *architecture)
{
    fingerprint total = add_text((fingerprint){0}, architecture);
    for (size_t i = 0; i < source_key_count(file); i++) {
        const source_key *key = source_key_at(file, i);
        if (strncmp(key->name, architecture, strlen(architecture)) != 0)
            continue;
        fingerprint sum = add_text((fingerprint){0}, key->name);
        sum = fingerprint_add(sum, key->items, key->count * key_item_bytes(key->type));
        key_text text;
        for (size_t item = 0; key_string(key, item, &text); item++)
            sum = fingerprint_add(sum, text.data, text.length);
        total = (fingerprint){total.low + sum.low, total.high + sum.high};
    }
    return total;
}

static bool is_planned(const plan *p, const char *name)
{
    for (int i = 0; i < p->weight_count; i++)
        if (p->weights[i]->name && strcmp(p->weights[i]->name, name) == 0)
            return true;
    return false;
}

static fingerprint add_data(fingerprint sum, const char *data, size_t byte_count, bool whole)
{
    if (whole || byte_count <= WHOLE_TENSOR_BYTES)
        return fingerprint_add(sum, data, byte_count);
    for (size_t i = 0; i < SAMPLES; i++)
        sum = fingerprint_add(sum, data + (byte_count - SAMPLE_BYTES) / (SAMPLES - 1) * i, SAMPLE_BYTES);
    return sum;
}

static fingerprint add_shape(fingerprint sum, const source_tensor *t)
{
    const int64_t shape[] = {t->type, t->shape[0], t->shape[1], t->shape[2], t->shape[3]};
    return fingerprint_add(add_text(sum, t->name), shape, sizeof shape);
}

/* One that would have to be computed only for this counts by its name. */
static fingerprint add_tensor(fingerprint sum, const hearth_model *m, source *file, const source_tensor *t, bool whole)
{
    sum = add_shape(sum, t);
    const char *data = t->mapped || is_planned(m->network->plan, t->name) ? source_tensor_data(file, t, NULL) : NULL;
    for (int i = 0; i < source_shard_count(t); i++)
        sum = add_data(sum, source_shards(file, t)[i], source_describe_shard(t, i).bytes, whole);
    return data ? add_data(sum, data, t->bytes, whole) : sum;
}

/* Its cache is part of each page. */
static fingerprint add_mtp_block(fingerprint sum, const hearth_model *m, source *file)
{
    sum = add_text(sum, "mtp");
    for (size_t i = 0; file != m->file && i < source_tensor_count(file); i++)
        if (strncmp(source_tensor_at(file, i)->name, "blk.", strlen("blk.")) == 0)
            sum = add_tensor(sum, m, file, source_tensor_at(file, i), false);
    return sum;
}

/* A tower is small beside its model, and has all of its tensors at hand. */
fingerprint engine_identify_tower(source *file, const char *path, const tower *t)
{
    size_t file_bytes = 0;
    for (size_t i = 0; i < source_tensor_count(file); i++)
        file_bytes += source_tensor_at(file, i)->bytes;
    bool whole = file_bytes <= WHOLE_MODEL_BYTES;
    fingerprint sum = fingerprint_add(sum_keys(file, t->network.architecture), &t->sees_ahead, sizeof t->sees_ahead);
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *tensor = source_tensor_at(file, i);
        const char *data = source_tensor_data(file, tensor, NULL);
        sum = add_data(add_text(sum, tensor->name), data, data ? tensor->bytes : 0, whole);
    }
    file_facts facts;
    if (!whole && private_file_describe(path, &facts))
        sum = fingerprint_add(sum, &facts.changed_ns, sizeof facts.changed_ns);
    return sum;
}

/* Some models choose their frequencies by the context. The slowest one tells which, and a few of its bits do. */
static fingerprint add_frequencies(fingerprint sum, const plan *p)
{
    for (const step *s = p->steps; s < p->steps + p->step_count; s++) {
        const weight *all = s->kind == STEP_ATTEND          ? s->attend.rope.frequencies
                            : s->kind == STEP_SPARSE_ATTEND ? s->sparse_attend.attend.rope.frequencies
                                                            : NULL;
        if (all) {
            uint16_t slowest = bf16_from_float(((const float *)all->data)[all->inputs - 1]);
            return fingerprint_add(sum, &slowest, sizeof slowest);
        }
    }
    return sum;
}

fingerprint engine_identify(const hearth_model *m, const hearth_options *o, fingerprint sum)
{
    const float numbers[] = {
        o->rope_base,      o->rope_factor,   (float)o->yarn_original_context, o->yarn_attention_factor,
        o->yarn_beta_fast, o->yarn_beta_slow};
    sum = add_text(add_text(add_text(sum, m->info.key_type), m->info.value_type), o->rope_scaling);
    sum = add_frequencies(fingerprint_add(sum, numbers, sizeof numbers), m->network->plan);
    return fingerprint_add(sum, m->adapter_identities, (size_t)m->adapter_count * sizeof *m->adapter_identities);
}

fingerprint engine_identify_header(const hearth_model *m)
{
    fingerprint sum = sum_keys(m->file, m->network->architecture);
    for (size_t i = 0; i < source_tensor_count(m->file); i++)
        sum = add_shape(sum, source_tensor_at(m->file, i));
    return sum;
}

fingerprint engine_identify_plan(const plan *p)
{
    fingerprint sum = {0};
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        sum = fingerprint_add(sum, (int[]){(int)s->kind, s->layer, s->out.id, s->out.width}, 4 * sizeof(int));
    for (const cache *const *c = p->caches; c < p->caches + p->cache_count; c++) {
        const int64_t numbers[] = {(*c)->key_type, (*c)->value_type, (*c)->window, (int64_t)cache_stored_bytes(*c)};
        sum = fingerprint_add(sum, numbers, sizeof numbers);
    }
    return sum;
}

static bool is_used_by(const plan *p, step_range steps, const char *name)
{
    for (int i = steps.first; i < steps.end; i++) {
        step_parts parts = step_list_parts(&p->steps[i]);
        for (int j = 0; j < parts.weight_count; j++)
            if (parts.weights[j]->name && strcmp(parts.weights[j]->name, name) == 0)
                return true;
    }
    return false;
}

/* A vector that is computed may differ in its last bit between two machines' libraries. Matrices are only moved. */
static fingerprint add_used(fingerprint sum, const hearth_model *m, source *file, step_range steps)
{
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *t = source_tensor_at(file, i);
        if ((!t->mapped && t->shape[1] == 1) || !is_used_by(m->network->plan, steps, t->name))
            continue;
        sum = add_tensor(sum, m, file, t, m->info.file_bytes <= WHOLE_MODEL_BYTES);
        if (t->mapped)
            file_release_pages(source_tensor_data(file, t, NULL), t->bytes);
    }
    return sum;
}

fingerprint engine_identify_steps(const hearth_model *m, step_range steps)
{
    fingerprint sum = add_used((fingerprint){0}, m, m->file, steps);
    return m->draft.mtp_file && m->draft.mtp_file != m->file ? add_used(sum, m, m->draft.mtp_file, steps) : sum;
}

void engine_release_others(hearth_model *m)
{
    step_range own = division_steps(m->shares, cluster_rank(m->ranks));
    for (size_t i = 0; i < source_tensor_count(m->file); i++) {
        const source_tensor *t = source_tensor_at(m->file, i);
        bool is_matrix = t->shape[1] > 1 && is_planned(m->network->plan, t->name);
        if (is_matrix && !t->shard_lines && !is_used_by(m->network->plan, own, t->name))
            source_tensor_release(m->file, t);
    }
}

/* Reading all of a large model would take as long as loading it. Its file's time stands in for what samples miss. */
fingerprint engine_identify_file(const hearth_model *m, const hearth_options *o)
{
    bool whole = m->info.file_bytes <= WHOLE_MODEL_BYTES;
    fingerprint sum = sum_keys(m->file, m->network->architecture);
    for (size_t i = 0; i < source_tensor_count(m->file); i++) {
        const source_tensor *t = source_tensor_at(m->file, i);
        sum = add_tensor(sum, m, m->file, t, whole);
        if ((m->info.tiered_layers || m->ranks) && t->mapped) /* nothing else would free those that are not used here */
            file_release_pages(source_tensor_data(m->file, t, NULL), t->bytes);
    }
    if (m->draft.mtp_file)
        sum = add_mtp_block(sum, m, m->draft.mtp_file);
    file_facts facts;
    if (!whole && o->path && private_file_describe(o->path, &facts))
        sum = fingerprint_add(sum, &facts.changed_ns, sizeof facts.changed_ns);
    return sum;
}

const char *engine_name_file(hearth_model *m, const char *folder, const char *kind, fingerprint subject, error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%s-%016" PRIx64, kind, subject.low);
    char *joined = file_join(folder, name, NULL);
    const char *path = joined ? arena_text(&m->memory, joined, strlen(joined)) : NULL;
    free(joined);
    if (!path)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return path;
}
