/* Opens the stages' tiers, and implements the calls of hearth.h under "Experts in tiers". */
#include "base/file.h"
#include "engine/engine.h"

_Static_assert((int)HEARTH_TIER_GPU == TIER_DEVICE && (int)HEARTH_TIER_RAM == TIER_HOST &&
                   (int)HEARTH_TIER_FILE == TIER_FILE,
               "one order");

/* One profile for each model, or for each part of one that is cut. Leaves NULL if none is kept. */
static bool name_profile(hearth_model *m, const char *folder, fingerprint file, const stage *part, const char **path,
                         error *err)
{
    if (!folder)
        return true;
    if (m->where.stage_count > 1)
        file = fingerprint_add(file, (int[]){part->first_step, part->steps->step_count}, 2 * sizeof(int));
    return (*path = engine_name_file(m, folder, "experts", file, err)) != NULL;
}

bool engine_open_tiers(hearth_model *m, const hearth_options *o, fingerprint file, error *err)
{
    const char *named = o->expert_profile_folder;
    for (int i = 0; i < m->where.stage_count; i++) {
        stage *part = &m->where.stages[i];
        if (!part->limits.expert_tiers)
            continue;
        tier_options options = {.plan = part->steps,
                                .host_bytes = part->ram_bytes,
                                .cpu = part->device->device.is_gpu ? m->host : NULL,
                                .misses = m->experts.misses};
        if ((named && !file_make_folders(named, err)) ||
            !name_profile(m, named ? named : o->cache_folder, file, part, &options.profile_path, err) ||
            !(m->experts.tiers[i] = tiers_open(&options, err)))
            return false;
        part->limits.experts = tiers_source(m->experts.tiers[i]);
    }
    return true;
}

void engine_close_tiers(hearth_model *m)
{
    for (int i = 0; i < MAX_STAGES; i++)
        tiers_close(m->experts.tiers[i]);
}

static void add_counts(hearth_expert_counts *sum, const tier_counts *more)
{
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        sum->uses[tier] += more->uses[tier];
        sum->held_bytes[tier] += more->held_bytes[tier];
        sum->room_bytes[tier] += more->room_bytes[tier];
    }
    sum->cpu_uses += more->cpu_uses;
    sum->filled_bytes += more->filled_bytes;
    sum->streamed_bytes += more->link_bytes;
    sum->file_bytes += more->file_bytes;
    sum->file_us += more->file_us;
}

hearth_expert_counts hearth_count_experts(const hearth_model *m, const hearth_expert_counts *since)
{
    hearth_expert_counts sum = {0};
    for (int i = 0; i < MAX_STAGES; i++)
        if (m->experts.tiers[i]) {
            tier_counts own = tiers_count(m->experts.tiers[i]);
            add_counts(&sum, &own);
        }
    if (!since)
        return sum;
    for (int tier = 0; tier < TIER_COUNT; tier++)
        sum.uses[tier] -= since->uses[tier];
    sum.cpu_uses -= since->cpu_uses;
    sum.filled_bytes -= since->filled_bytes;
    sum.streamed_bytes -= since->streamed_bytes;
    sum.file_bytes -= since->file_bytes;
    sum.file_us -= since->file_us;
    return sum;
}

int hearth_map_experts(const hearth_model *m, int index, uint8_t *tiers, float *heats)
{
    for (int i = 0; i < MAX_STAGES && index >= 0; i++) {
        const plan *p = m->where.stages[i].steps;
        int layer = 0;
        for (int at = 0; m->experts.tiers[i] && at < p->step_count; at++) {
            if (p->steps[at].kind != STEP_EXPERTS || layer++ != index)
                continue;
            tiers_map(m->experts.tiers[i], index, tiers, heats);
            return p->steps[at].layer;
        }
        index -= layer;
    }
    return -1;
}
