/* Gives a model its memory of conversations, and implements the calls of hearth.h that save them. */
#include "base/machine.h"
#include "base/private_file.h"
#include "engine/engine.h"

#include <string.h>

enum {
    WHOLE_MODEL_BYTES = 256 << 20, /* up to here every weight is read for the fingerprint */
    SAMPLE_BYTES = 1024,
    SAMPLES = 4,
    RAM_DIVISOR = 4, /* the default budget is at most this part of the machine's memory */
};

static const size_t MOST_DEFAULT_RAM_BYTES = (size_t)8 << 30;

#define ADD(sum, variable) ((sum) = fingerprint_add(sum, &(variable), sizeof(variable)))

static fingerprint add_keys(fingerprint sum, const source *file, const char *architecture)
{
    for (size_t i = 0; i < source_key_count(file); i++) {
        const source_key *key = source_key_at(file, i);
        if (strncmp(key->name, architecture, strlen(architecture)) != 0)
            continue;
        sum = fingerprint_add(sum, key->name, strlen(key->name));
        sum = fingerprint_add(sum, key->items, key->count * key_item_bytes(key->type));
        key_text text;
        for (size_t item = 0; key_string(key, item, &text); item++)
            sum = fingerprint_add(sum, text.data, text.length);
    }
    return fingerprint_add(sum, architecture, strlen(architecture));
}

static fingerprint add_weight(fingerprint sum, const weight *w, bool whole)
{
    const int32_t shape[] = {(int32_t)w->type, w->inputs, w->outputs, w->matrices};
    size_t matrix_bytes = weight_line_bytes(w) * (size_t)w->outputs;
    ADD(sum, shape);
    if (whole || weight_bytes(w) <= (size_t)SAMPLES * SAMPLE_BYTES * SAMPLES || matrix_bytes < SAMPLE_BYTES) {
        for (int i = 0; i < w->matrices; i++)
            sum = fingerprint_add(sum, weight_line(w, i, 0), matrix_bytes);
    } else {
        for (size_t i = 0; i < SAMPLES; i++) {
            const char *matrix = weight_line(w, (int)(i * (size_t)w->matrices / SAMPLES), 0);
            sum = fingerprint_add(sum, matrix + (matrix_bytes - SAMPLE_BYTES) / (SAMPLES - 1) * i, SAMPLE_BYTES);
        }
    }
    return fingerprint_add(sum, w->scales, w->scales ? (size_t)w->matrices * sizeof *w->scales : 0);
}

/* What the flags change without a key or a weight to show for it. */
static fingerprint add_attention(fingerprint sum, const attend_step *a)
{
    const int32_t types[] = {(int32_t)a->cache->key_type, (int32_t)a->cache->value_type, a->cache->window};
    const float factors[] = {a->rope.magnitude, a->scale};
    ADD(sum, types);
    return ADD(sum, factors);
}

/* Reading all of a large model would take as long as loading it. Its file's time stands in for what samples miss. */
fingerprint engine_identify(const hearth_model *m, const char *path)
{
    const plan *p = m->network->plan;
    size_t total_bytes = 0;
    for (int i = 0; i < p->weight_count; i++)
        total_bytes += weight_bytes(p->weights[i]);
    fingerprint sum = add_keys((fingerprint){0}, m->file, m->network->architecture);
    for (int i = 0; i < p->weight_count; i++)
        sum = add_weight(sum, p->weights[i], total_bytes <= WHOLE_MODEL_BYTES);
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        if (s->kind == STEP_ATTEND)
            sum = add_attention(sum, &s->attend);
    file_facts facts;
    if (total_bytes > WHOLE_MODEL_BYTES && path && private_file_describe(path, &facts))
        ADD(sum, facts.changed_ns);
    return fingerprint_add(sum, m->adapter_identities, (size_t)m->adapter_count * sizeof *m->adapter_identities);
}

static size_t ram_budget(const hearth_model *m, int asked_mib)
{
    if (asked_mib)
        return (size_t)MAX(asked_mib, 0) << 20;
    machine_resources host = machine_survey("");
    const hearth_memory *last = &m->where.uses[m->where.use_count - 1];
    size_t left_bytes = last->device.is_gpu ? host.available_bytes : (size_t)MAX(last->left_bytes, 0);
    return MIN(MIN(left_bytes / 2, host.total_bytes / RAM_DIVISOR), MOST_DEFAULT_RAM_BYTES);
}

bool engine_open_conversations(hearth_model *m, const hearth_options *o, fingerprint identity, error *err)
{
    if (o->cache_disk_mib < 0)
        return FAIL(err, HEARTH_INVALID, "cache_disk_mib must not be negative; leave out cache_folder instead");
    m->conversations = memory_open(&(memory_setup){.sequences = runner_state(m->steps),
                                                   .limits = &m->where.limits,
                                                   .stages = runner_stages(m->steps),
                                                   .stage_count = m->where.stage_count,
                                                   .model = identity,
                                                   .adapter_count = m->adapter_count,
                                                   .can_shift = m->info.can_shift,
                                                   .end_tokens = m->end_tokens,
                                                   .end_count = m->end_count,
                                                   .ram_bytes = ram_budget(m, o->cache_ram_mib),
                                                   .folder = o->embeddings ? NULL : o->cache_folder,
                                                   .disk_bytes = (uint64_t)o->cache_disk_mib << 20},
                                   err);
    return m->conversations != NULL;
}

typedef enum errand { ERRAND_SAVE, ERRAND_RESTORE, ERRAND_ERASE } errand;

static bool run_errand(hearth_model *m, errand kind, int sequence, const char *path, hearth_saved *out, error *err)
{
    if (!engine_can_run(m, err) || !engine_check_sequence(m, sequence, err))
        return false;
    if (kind != ERRAND_ERASE && !path)
        return FAIL(err, HEARTH_INVALID, "no file was named");
    hearth_saved saved = {0};
    bool done = true;
    scheduler_pause_for(m->requests, sequence);
    state_rollback(runner_state(m->steps), sequence, 0);
    if (kind == ERRAND_SAVE)
        done = memory_save(m->conversations, sequence, path, &saved, err);
    else if (kind == ERRAND_RESTORE)
        done = memory_restore(m->conversations, sequence, path, &saved, err);
    else
        memory_erase(m->conversations, sequence, &saved);
    scheduler_resume(m->requests);
    if (done && out)
        *out = saved;
    return done;
}

bool hearth_save(hearth_model *m, int sequence, const char *path, hearth_saved *saved, hearth_error *err)
{
    return run_errand(m, ERRAND_SAVE, sequence, path, saved, err);
}

bool hearth_restore(hearth_model *m, int sequence, const char *path, hearth_saved *saved, hearth_error *err)
{
    return run_errand(m, ERRAND_RESTORE, sequence, path, saved, err);
}

bool hearth_erase(hearth_model *m, int sequence, hearth_saved *erased, hearth_error *err)
{
    return run_errand(m, ERRAND_ERASE, sequence, NULL, erased, err);
}
