/* Gives a model its memory of conversations, and implements the calls of hearth.h that save them. */
#include "base/machine.h"
#include "engine/engine.h"

enum { RAM_DIVISOR = 4 }; /* the default budget is at most this part of the machine's memory */

static const size_t MOST_DEFAULT_RAM_BYTES = (size_t)8 << 30;

size_t engine_conversation_bytes(const hearth_model *m, int asked_mib)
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
                                                   .courier = runner_courier(m->steps),
                                                   .model = identity,
                                                   .adapter_count = m->adapter_count,
                                                   .can_shift = m->info.can_shift,
                                                   .has_costly_steps = m->where.streams_experts,
                                                   .end_tokens = m->end_tokens,
                                                   .end_count = m->end_count,
                                                   .ram_bytes = m->info.conversation_bytes,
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
    if (kind != ERRAND_SAVE)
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
