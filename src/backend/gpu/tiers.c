#include "backend/gpu/tiers.h"

#include "base/thread.h"

#include <string.h>

static_assert((int)EXPERT_SLACK_BYTES >= (int)WEIGHT_SLACK && (int)EXPERT_PARTS == (int)PARTS_OF_EXPERT &&
                  (int)MOST_JOB_ROWS <= (int)FEW_ROWS,
              "the source gives what the kernels need");

typedef struct pinned_range {
    const uint8_t *host, *device;
    size_t bytes;
} pinned_range;

static bool list_layers(gpu_tiers *t, error *err)
{
    const plan *steps = t->p->plan;
    t->layers = arena_alloc(&t->p->memory, (size_t)steps->step_count, sizeof *t->layers);
    if (!t->layers)
        return FAIL_NO_MEMORY(err);
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++) {
        if (s->kind != STEP_EXPERTS)
            continue;
        const expert_set *set = &s->experts.routed;
        int experts = set->gate->matrices;
        t->layers[t->layer_count++] = (tier_layer){s, set, experts, t->expert_count, expert_slot_at(set, EXPERT_PARTS)};
        t->expert_count += experts;
        t->record_words = MAX(t->record_words, ROUND_UP((int)sizeof(layer_record) / 4 + 2 * experts, 4));
        t->cpu_floats = MAX(t->cpu_floats, MAX(s->experts.in.width, s->out.width));
        for (int part = 0; part < EXPERT_PARTS; part++)
            t->zero_bytes = MAX(t->zero_bytes, expert_part_bytes(set, part) + EXPERT_SLACK_BYTES);
    }
    return true;
}

/* The experts' own memory, and then each side of each paged cache. */
static bool list_regions(gpu_tiers *t, error *err)
{
    program *p = t->p;
    size_t most = 1 + 2 * (size_t)p->plan->cache_count;
    expert_region *regions = arena_alloc(&p->memory, most, sizeof *regions);
    t->region_at = arena_alloc(&p->memory, most, sizeof *t->region_at);
    if (!regions || !t->region_at)
        return FAIL_NO_MEMORY(err);
    int count = 0;
    if (p->limits.expert_bytes) {
        t->region_at[count] = program_place(p, p->limits.expert_bytes);
        regions[count++] = (expert_region){p->limits.expert_bytes, -1};
        p->need.weight_bytes += ROUND_UP(p->limits.expert_bytes, 256);
    }
    for (int i = 0; i < 2 * p->plan->cache_count; i++) {
        const cache *c = p->plan->caches[i / 2];
        size_t page_bytes = c->kind == CACHE_PAGED ? (size_t)c->heads * (size_t)layout_cells(c, i % 2).run_bytes : 0;
        if (!page_bytes || c->window || p->limits.lends_nothing)
            continue;
        t->region_at[count] = i % 2 ? p->caches[i / 2].second_at : p->caches[i / 2].at;
        regions[count] = (expert_region){page_bytes * (size_t)p->limits.pages[c->pool], c->pool, page_bytes};
        p->need.lent_bytes += regions[count++].bytes;
    }
    t->device.regions = regions;
    t->device.region_count = count;
    return true;
}

static size_t records_bytes(const gpu_tiers *t)
{
    return (size_t)t->layer_count * (size_t)t->record_words * sizeof(uint32_t);
}

/* The mailbox, the records, the homes and the CPU's rows. */
static size_t pinned_bytes(const gpu_tiers *t)
{
    return sizeof(mailbox) + records_bytes(t) + ROUND_UP((size_t)t->expert_count, 4) * sizeof *t->homes +
           MOST_JOB_ROWS * 2 * ((size_t)t->cpu_floats + MAX_USED) * sizeof(float);
}

bool tiers_lay_out(program *p, error *err)
{
    gpu_tiers *t = arena_alloc(&p->memory, 1, sizeof *t);
    if (!t)
        return FAIL_NO_MEMORY(err);
    t->p = p;
    if (!list_layers(t, err))
        return false;
    if (!t->layer_count)
        return true;
    p->tiers = t;
    size_t table_bytes = (size_t)t->expert_count * EXPERT_PARTS * sizeof(void *);
    t->homes_at = program_place(p, (size_t)t->expert_count * sizeof *t->homes);
    t->zeros_at = program_place(p, t->zero_bytes);
    t->records_at = program_place(p, records_bytes(t));
    t->state_at = program_place(p, sizeof(ask_state));
    t->tables_at = program_place(p, table_bytes);
    for (const tier_layer *layer = t->layers; layer < t->layers + t->layer_count; layer++)
        for (int part = 0; part < EXPERT_PARTS; part++)
            p->weights[plan_weight_index(p->plan, expert_part(layer->set, part))].table_at =
                t->tables_at + (size_t)(layer->first * EXPERT_PARTS + part * layer->experts) * sizeof(void *);
    stream_lay_out(t);
    p->need.host_bytes += pinned_bytes(t) + table_bytes + sizeof *t;
    return list_regions(t, err);
}

const tier_layer *tiers_layer_of(const gpu_tiers *t, const step *s)
{
    const tier_layer *layer = t->layers;
    while (layer->step != s)
        layer++;
    return layer;
}

static bool pin(expert_device *d, void *memory, size_t byte_count, error *err)
{
    gpu_tiers *t = (gpu_tiers *)d;
    pinned_range range = {memory, gpu_pin(t->p->device->index, memory, byte_count, err), byte_count};
    if (!range.device)
        return false;
    bytes_append(&t->pins, &range, sizeof range);
    if (t->pins.failed)
        gpu_unpin(memory);
    return !t->pins.failed || FAIL_NO_MEMORY(err);
}

static void unpin(expert_device *d, void *memory)
{
    (void)d;
    gpu_unpin(memory);
}

const uint8_t *tiers_device_view(const gpu_tiers *t, const void *host)
{
    const pinned_range *range = (const pinned_range *)(const void *)t->pins.data;
    while ((uintptr_t)host - (uintptr_t)range->host >= range->bytes) {
        range++;
        assert((const void *)range < (const void *)(t->pins.data + t->pins.length));
    }
    return range->device + ((const uint8_t *)host - range->host);
}

void tiers_copy(gpu_queue *q, const tier_layer *layer, uint8_t *slot, const expert_address *host, bool to_device)
{
    for (int first = 0, last; first < EXPERT_PARTS; first = last + 1) {
        uint8_t *there = (uint8_t *)(uintptr_t)host->parts[first];
        size_t at = expert_slot_at(layer->set, first);
        for (last = first; last + 1 < EXPERT_PARTS; last++)
            if ((uintptr_t)host->parts[last + 1] != (uintptr_t)there + expert_slot_at(layer->set, last + 1) - at)
                break;
        size_t end = expert_slot_at(layer->set, last) + expert_part_bytes(layer->set, last) + EXPERT_SLACK_BYTES;
        gpu_copy(q, to_device ? slot + at : there, to_device ? there : slot + at, end - at);
    }
}

static bool copy(expert_device *d, int layer, expert_slot slot, const expert_address *host, bool to_device, error *err)
{
    gpu_tiers *t = (gpu_tiers *)d;
    gpu_enter(t->mover);
    tiers_copy(t->mover, t->layers + layer, t->p->base + t->region_at[slot.region] + slot.at, host, to_device);
    return gpu_wait(t->mover, err);
}

static void point(expert_device *d, int layer, int expert, expert_slot slot)
{
    gpu_tiers *t = (gpu_tiers *)d;
    t->homes[t->layers[layer].first + expert] =
        slot.region < 0 ? 0 : (uint32_t)((t->region_at[slot.region] + slot.at) / HOME_UNIT);
    t->homes_changed = true;
}

static bool allocate_pinned(gpu_tiers *t, error *err)
{
    t->box = gpu_allocate(GPU_HOST_MEMORY, pinned_bytes(t), err);
    if (!t->box)
        return false;
    memset(t->box, 0, pinned_bytes(t));
    t->records = (uint32_t *)(t->box + 1);
    t->homes = t->records + records_bytes(t) / sizeof *t->records;
    t->cpu.in = (float *)(t->homes + ROUND_UP((size_t)t->expert_count, 4));
    t->cpu.out = t->cpu.in + MOST_JOB_ROWS * (size_t)t->cpu_floats;
    t->cpu.routes = t->cpu.out + MOST_JOB_ROWS * (size_t)t->cpu_floats;
    return true;
}

/* Reading in place saves a copy's delay, but where addresses are slow to translate it has a third of the rate. So
 * both are timed, on parts of the pool that the device has not seen lately. A pool too small for that is copied. */
static bool choose_link(gpu_tiers *t, error *err)
{
    enum { SAMPLE_BYTES = 16 << 20, TRIES = 3 };
    const pinned_range *pool = (const pinned_range *)(const void *)t->pins.data;
    gpu_queue *queue = t->p->device->queue;
    uint8_t *banks = t->p->base + t->stream.banks_at;
    t->copies_misses = !t->p->device->properties.overlooks_copies;
    if (!t->copies_misses || !pool || pool->bytes < (size_t)2 * TRIES * SAMPLE_BYTES ||
        BANKS * t->stream.bank_bytes < SAMPLE_BYTES)
        return true;
    int64_t least_us[2] = {INT64_MAX, INT64_MAX};
    for (int i = 0; i < 2 * TRIES; i++) {
        size_t at = pool->bytes / 2 / TRIES / 256 * 256 * (size_t)i;
        sweep_args args = {.data = pool->device + at, .bytes = SAMPLE_BYTES, .sink = (uint32_t *)banks};
        gpu_launch launch = {&kernel_sweep, {t->p->device->properties.processors}, ROW_THREADS};
        int64_t start_us = clock_us();
        if (i % 2)
            gpu_copy(queue, banks, pool->host + at, SAMPLE_BYTES);
        else
            gpu_start(queue, &launch, &args, sizeof args);
        if (!gpu_wait(queue, err))
            return false;
        int64_t took_us = clock_us() - start_us;
        least_us[i % 2] = MIN(least_us[i % 2], MAX(took_us, 1));
    }
    t->copies_misses = 3 * least_us[0] > 4 * least_us[1];
    return true;
}

bool tiers_attach(program *p, progress report, error *err)
{
    gpu_tiers *t = p->tiers;
    t->device.pin = pin, t->device.unpin = unpin, t->device.copy = copy, t->device.point = point;
    t->mover = gpu_queue_open(p->device->index, err);
    if (!t->mover || !allocate_pinned(t, err) || !stream_open(t, err))
        return false;
    gpu_clear(p->device->queue, p->base + t->homes_at, t->tables_at - t->homes_at);
    if (!gpu_wait(p->device->queue, err))
        return false;
    t->source = p->limits.experts;
    if (!t->source->attach(t->source, &t->device, report, err))
        return false;
    for (int pool = 0; pool < p->plan->pool_count; pool++) /* the tables start out naming it */
        tiers_take_page(p, pool, 0);
    return choose_link(t, err);
}

void tiers_detach(program *p)
{
    gpu_tiers *t = p->tiers;
    if (t->source)
        t->source->detach(t->source);
    stream_close(t);
    gpu_queue_close(t->mover);
    gpu_free(GPU_HOST_MEMORY, t->box);
    bytes_free(&t->pins);
}

void tiers_take_page(program *p, int pool, int page)
{
    gpu_tiers *t = p->tiers;
    if (page >= t->cache_pages[pool])
        t->source->reclaim(t->source, pool, t->cache_pages[pool] = page + 1);
}
