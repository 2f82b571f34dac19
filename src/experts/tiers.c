#include "experts/tier_parts.h"

#include <stdlib.h>

static expert_sizes measure_layout(const expert_layout *l)
{
    size_t per_expert = sizeof(expert_state) + sizeof(expert_past) + sizeof(frame) + sizeof(expert_slot) +
                        2 * sizeof(place) + 7 * sizeof(int);
    expert_sizes sizes = {.layers = l->layer_count,
                          .host_bytes = layout_pool_bytes(l, NULL),
                          .least_host_bytes = layout_least_pool_bytes(l),
                          .table_bytes = l->experts ? sizeof(expert_tiers) + (size_t)l->experts * per_expert : 0};
    for (const expert_layer *layer = l->layers; layer < l->layers + l->layer_count; layer++) {
        sizes.all_bytes += (size_t)layer->experts * layer->expert_bytes;
        sizes.slot_bytes += (size_t)layer->experts * l->classes[layer->size_class].slot_bytes;
    }
    return sizes;
}

expert_sizes tiers_measure(const plan *p)
{
    arena memory = {0};
    expert_layout layout;
    expert_sizes sizes = layout_make(&layout, p, &memory) ? measure_layout(&layout) : (expert_sizes){0};
    arena_free(&memory);
    return sizes;
}

/* ---- The source ---- */

static expert_tiers *tiers_of(expert_source *s)
{
    return (expert_tiers *)s;
}

static int id_of(expert_source *s, int layer, int expert)
{
    return tiers_of(s)->layout.layers[layer].first_id + expert;
}

static bool attach(expert_source *s, expert_device *device, progress report, error *err)
{
    expert_tiers *t = tiers_of(s);
    return host_open(t, err) && (!device || device_open(t, device, err)) && load_tiers(t, report, err);
}

static void empty_states(expert_tiers *t)
{
    for (int i = 0; i < t->layout.layer_count; i++) {
        for (int expert = 0; expert < t->layout.layers[i].experts; expert++) {
            expert_state *e = &t->experts[t->layout.layers[i].first_id + expert];
            e->frame = e->slot = NOWHERE;
            e->frame_state = FRAME_NONE;
            e->pointed = e->held = e->listed = e->was_absent = e->was_cpu = false;
            e->layer = (uint16_t)i;
            publish_tier(e);
        }
    }
}

static void detach(expert_source *s)
{
    expert_tiers *t = tiers_of(s);
    mover_close(t->device.mover);
    reader_clear(t->reader);
    host_close(t);
    t->device = (device_tier){0};
    t->wide = false;
    t->counts.room_bytes[TIER_DEVICE] = t->counts.room_bytes[TIER_HOST] = 0;
    arena_free(&t->attached_memory);
    empty_states(t);
}

static void reclaim(expert_source *s, int pool, int pages)
{
    device_reclaim(tiers_of(s), pool, pages);
}

static void begin(expert_source *s, bool wide)
{
    expert_tiers *t = tiers_of(s);
    t->wide = wide;
    host_begin(t);
    device_begin(t);
}

static void end(expert_source *s)
{
    expert_tiers *t = tiers_of(s);
    host_end(t);
    if (t->ages && !t->wide)
        forecast_advance(&t->forecast);
    if (t->profile)
        profile_tick(t->profile);

    const tier_counts *run = &t->run_counts;
    for (int tier = 0; tier < TIER_COUNT; tier++)
        t->counts.uses[tier] += run->uses[tier];
    t->counts.cpu_uses += run->cpu_uses;
    t->counts.link_bytes += run->link_bytes - MIN(run->link_bytes, t->run_cpu_bytes);
    t->run_cpu_bytes = 0;
    t->run_counts = (tier_counts){0};
    t->ages = false;
}

static bool hold(expert_source *s, int layer, int expert)
{
    return host_hold(tiers_of(s), id_of(s, layer, expert));
}

static bool wait(expert_source *s, int layer, int expert, expert_address *address, error *err)
{
    return host_wait(tiers_of(s), id_of(s, layer, expert), address, err);
}

static bool has_arrived(expert_source *s, int layer, int expert)
{
    return host_has_arrived(tiers_of(s), id_of(s, layer, expert));
}

static void drop(expert_source *s, int layer, int expert)
{
    host_drop(tiers_of(s), id_of(s, layer, expert));
}

static void count_miss(expert_tiers *t, int id)
{
    const expert_state *e = &t->experts[id];
    id_list *missed = &t->device.missed;
    if (t->device.device)
        t->run_counts.link_bytes += layer_of(t, id)->expert_bytes;
    if (t->wide)
        return;
    t->run_counts.uses[e->was_absent || e->tier == TIER_FILE ? TIER_FILE : TIER_HOST]++;
    if (t->device.mover && missed->count < t->layout.experts)
        missed->ids[missed->count++] = id;
}

static void note(expert_source *s, int layer, const expert_use *uses, int count)
{
    expert_tiers *t = tiers_of(s);
    const expert_layer *l = &t->layout.layers[layer];
    (t->wide ? forecast_note_prompt : forecast_note)(&t->forecast, l, uses, count);
    for (int i = 0; i < count; i++) {
        if (t->experts[l->first_id + uses[i].expert].pointed)
            t->run_counts.uses[TIER_DEVICE] += !t->wide;
        else
            count_miss(t, l->first_id + uses[i].expert);
    }
    t->ages |= layer == 0;
}

static int cpu_share(expert_source *s, int layer, int misses)
{
    (void)layer;
    return misses_cpu_share(&tiers_of(s)->sharing, misses);
}

static bool compute(expert_source *s, int layer, const expert_job *job, error *err)
{
    expert_tiers *t = tiers_of(s);
    int width = job->step->routes.width;
    for (int r = 0; r < job->rows; r++) {
        for (int i = 0; i < width / 2; i++) {
            float expert = job->routes[r * width + i];
            expert_state *e = expert >= 0 ? &t->experts[id_of(s, layer, (int)expert)] : NULL;
            if (!e || e->was_cpu || !e->listed)
                continue;
            e->was_cpu = true;
            t->run_counts.cpu_uses += !t->wide;
            t->run_cpu_bytes += t->layout.layers[layer].expert_bytes;
        }
    }
    return t->options.cpu->mix_experts(t->options.cpu, job, err);
}

static void took(expert_source *s, int layer, int misses, int on_cpu, double us)
{
    expert_tiers *t = tiers_of(s);
    misses_took(&t->sharing, t->layout.layers[layer].expert_bytes, misses, on_cpu, us);
}

/* ---- Opening, and what other threads may ask ---- */

static bool set_up(expert_tiers *t, error *err)
{
    const tier_options *options = &t->options;
    if (!layout_make(&t->layout, options->plan, &t->memory))
        return FAIL_NO_MEMORY(err);
    expert_sizes sizes = measure_layout(&t->layout);
    if (!sizes.layers)
        return FAIL(err, HEARTH_INVALID, "this model has no routed experts to place");
    if (options->host_bytes < sizes.least_host_bytes)
        return FAIL(err, HEARTH_NO_MEMORY, "one layer's experts need %.1f MiB of RAM, and their budget is %.1f MiB",
                    (double)sizes.least_host_bytes / (1 << 20), (double)options->host_bytes / (1 << 20));
    t->host_holds_all = options->host_bytes >= sizes.host_bytes;
    t->counts.room_bytes[TIER_FILE] = sizes.all_bytes;
    t->experts = arena_alloc(&t->memory, (size_t)t->layout.experts, sizeof *t->experts);
    if (!t->experts || !forecast_make(&t->forecast, &t->layout, &t->memory))
        return FAIL_NO_MEMORY(err);
    empty_states(t);
    if (options->profile_path && !(t->profile = profile_open(options->profile_path, &t->layout, &t->forecast, err)))
        return false;
    return (t->reader = reader_open(err)) != NULL;
}

expert_tiers *tiers_open(const tier_options *options, error *err)
{
    expert_tiers *t = calloc(1, sizeof *t);
    if (!t) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    t->source = (expert_source){.attach = attach,
                                .detach = detach,
                                .reclaim = reclaim,
                                .begin = begin,
                                .end = end,
                                .hold = hold,
                                .wait = wait,
                                .has_arrived = has_arrived,
                                .drop = drop,
                                .note = note,
                                .cpu_share = cpu_share,
                                .compute = compute,
                                .took = took,
                                .shares_with_cpu = options->cpu && options->misses != MISSES_ON_DEVICE};
    t->options = *options;
    t->sharing.route = options->misses;
    if (set_up(t, err))
        return t;
    tiers_close(t);
    return NULL;
}

void tiers_close(expert_tiers *t)
{
    if (!t)
        return;
    profile_close(t->profile);
    reader_close(t->reader);
    arena_free(&t->memory);
    free(t);
}

expert_source *tiers_source(expert_tiers *t)
{
    return &t->source;
}

tier_counts tiers_count(expert_tiers *t)
{
    const shared_counts *now = &t->counts;
    tier_counts counts = {.cpu_uses = now->cpu_uses, .filled_bytes = now->filled_bytes, .link_bytes = now->link_bytes};
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        counts.uses[tier] = now->uses[tier];
        counts.room_bytes[tier] = now->room_bytes[tier];
    }
    reader_totals(t->reader, &counts.file_bytes, &counts.file_us);
    for (const expert_layer *l = t->layout.layers; l < t->layout.layers + t->layout.layer_count; l++) {
        for (int id = l->first_id; id < l->first_id + l->experts; id++) {
            int tier = t->experts[id].tier;
            counts.held_bytes[tier] += l->expert_bytes;
            counts.held_bytes[TIER_HOST] += tier == TIER_DEVICE && t->host_holds_all ? l->expert_bytes : 0;
        }
    }
    return counts;
}

uint64_t tiers_misses(expert_tiers *t)
{
    return t->counts.uses[TIER_FILE] + (t->options.cpu ? t->counts.uses[TIER_HOST] : 0);
}

void tiers_map(expert_tiers *t, int layer, uint8_t *tier, float *heat)
{
    const expert_layer *l = &t->layout.layers[layer];
    for (int expert = 0; expert < l->experts; expert++) {
        tier[expert] = t->experts[l->first_id + expert].tier;
        heat[expert] = forecast_sign(&t->forecast, l->first_id + expert, SIGN_MIDDLE);
    }
}
