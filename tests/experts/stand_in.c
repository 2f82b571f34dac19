#include "experts/stand_in.h"

#include "base/random.h"
#include "support/unit.h"

#include <assert.h>
#include <stdlib.h>

enum { CACHE_BYTE = 0xc5 };

/* With the lock. Only the test's own thread may fail it, so this only takes note. */
static void require(stand_in *d, bool kept, const char *rule)
{
    if (!kept && !d->broken)
        d->broken = rule;
}

static size_t slot_bytes(const stand_in *d, int layer)
{
    return expert_slot_at(&d->model->layers[layer]->routed, EXPERT_PARTS);
}

static size_t reclaimed_bytes(const stand_in *d, int region)
{
    const expert_region *r = &d->regions[region];
    return r->pool < 0 ? 0 : MIN(r->bytes, (size_t)d->pages[r->pool] * r->page_bytes);
}

static bool is_pointed_to(const stand_in *d, expert_slot slot, size_t size)
{
    for (int layer = 0; layer < d->model->shape.layers; layer++)
        for (const expert_slot *s = d->table[layer]; s < d->table[layer] + d->model->shape.experts; s++)
            if (s->region == slot.region && s->at < slot.at + size && slot.at < s->at + slot_bytes(d, layer))
                return true;
    return false;
}

static void require_usable(stand_in *d, int layer, expert_slot slot)
{
    require(d, slot.region < d->device.region_count && slot.at % 256 == 0, "a slot is aligned in a region");
    require(d, slot.at + slot_bytes(d, layer) <= d->regions[slot.region].bytes, "a slot ends within its region");
    require(d, slot.at >= reclaimed_bytes(d, slot.region), "reclaimed pages are left alone");
}

static bool is_pinned(const stand_in *d, int layer, const expert_address *address)
{
    bool pinned = d->pinned != NULL;
    for (int part = 0; pinned && part < EXPERT_PARTS; part++) {
        const uint8_t *at = address->parts[part];
        size_t size = expert_part_bytes(&d->model->layers[layer]->routed, part) + EXPERT_SLACK_BYTES;
        pinned = at >= d->pinned + 16 && at + size <= d->pinned + d->pinned_bytes;
    }
    return pinned;
}

static bool pin(expert_device *device, void *memory, size_t byte_count, error *err)
{
    (void)err;
    stand_in *d = (stand_in *)device;
    monitor_lock(d->lock);
    d->pinned = memory;
    d->pinned_bytes = byte_count;
    monitor_unlock(d->lock);
    return true;
}

static void unpin(expert_device *device, void *memory)
{
    stand_in *d = (stand_in *)device;
    monitor_lock(d->lock);
    require(d, memory == d->pinned && !d->copying, "what was pinned is unpinned, after the last copy");
    d->pinned = NULL;
    monitor_unlock(d->lock);
}

static bool copy(expert_device *device, int layer, expert_slot slot, const expert_address *host, bool to_device,
                 error *err)
{
    stand_in *d = (stand_in *)device;
    monitor_lock(d->lock);
    require(d, !d->copying, "one copy at a time");
    d->copying = true;
    if (random_bits(&d->seed) % 8 == 0)
        monitor_wait(d->lock, 300); /* so that runs overtake copies */
    require_usable(d, layer, slot);
    require(d, is_pinned(d, layer, host), "copies use pinned memory");
    require(d, !to_device || !is_pointed_to(d, slot, slot_bytes(d, layer)), "no copy goes to a slot that is in use");
    d->copies_back += !to_device;
    bool fails = ++d->copies % (d->fail_every ? d->fail_every : INT32_MAX) == 0;
    const expert_set *set = &d->model->layers[layer]->routed;
    for (int part = 0; part < EXPERT_PARTS && !d->broken; part++) {
        void *there = d->memory[slot.region] + slot.at + expert_slot_at(set, part), *here = (void *)host->parts[part];
        size_t size = expert_part_bytes(set, part) + EXPERT_SLACK_BYTES;
        if (fails)
            memset(to_device ? there : here, 0xee, size);
        else
            memcpy(to_device ? there : here, to_device ? here : there, size);
    }
    d->copying = false;
    monitor_unlock(d->lock);
    return !fails || FAIL(err, HEARTH_IO, "the stand-in fails on purpose");
}

static void point(expert_device *device, int layer, int expert, expert_slot slot)
{
    stand_in *d = (stand_in *)device;
    monitor_lock(d->lock);
    require(d, d->may_point, "tables change only in attach, begin and reclaim");
    if (slot.region >= 0) {
        require_usable(d, layer, slot);
        require(d, !is_pointed_to(d, slot, slot_bytes(d, layer)), "slots do not overlap");
    }
    d->table[layer][expert] = slot;
    monitor_unlock(d->lock);
}

static void assert_unbroken(stand_in *d)
{
    monitor_lock(d->lock);
    const char *broken = d->broken;
    monitor_unlock(d->lock);
    if (broken)
        fail_msg("broken: %s", broken);
}

bool stand_in_attach(stand_in *d, const toy *model, expert_source *source, const size_t sizes[MOST_REGIONS], error *err)
{
    *d = (stand_in){{d->regions, 0, pin, unpin, copy, point}, model, source, .lock = monitor_open(NULL)};
    for (int i = MOST_REGIONS - 1; i >= 0; i--) {
        if (!sizes[i])
            continue;
        d->memory[d->device.region_count] = malloc(sizes[i]);
        d->regions[d->device.region_count++] = (expert_region){sizes[i], i - 1, i ? STAND_IN_PAGE_BYTES : 0};
    }
    for (int i = 0; i < MOST_TOY_LAYERS * MOST_TOY_EXPERTS; i++)
        d->table[i / MOST_TOY_EXPERTS][i % MOST_TOY_EXPERTS].region = -1;
    d->may_point = true;
    bool attached = source->attach(source, &d->device, (progress){0}, err);
    d->may_point = false;
    return attached;
}

void stand_in_detach(stand_in *d)
{
    d->source->detach(d->source);
    assert_unbroken(d);
    assert_null(d->pinned);
    for (int i = 0; i < MOST_REGIONS; i++)
        free(d->memory[i]);
    monitor_close(d->lock);
}

static bool is_all(const uint8_t *data, size_t size, uint8_t byte)
{
    return !size || (data[0] == byte && memcmp(data, data + 1, size - 1) == 0);
}

static void assert_expert(const stand_in *d, int layer, int expert, int part, const uint8_t *data)
{
    size_t size = expert_part_bytes(&d->model->layers[layer]->routed, part);
    assert_true(memcmp(data, toy_part(d->model, layer, expert, part), size) == 0);
    assert_true(is_all(data + size, EXPERT_SLACK_BYTES, 0));
}

static void check_memory(stand_in *d)
{
    assert_unbroken(d);
    for (int region = 0; region < d->device.region_count; region++)
        assert_true(is_all(d->memory[region], reclaimed_bytes(d, region), CACHE_BYTE));
    for (int layer = 0; layer < d->model->shape.layers; layer++) {
        for (int expert = 0; expert < d->model->shape.experts; expert++) {
            expert_slot slot = d->table[layer][expert];
            for (int part = 0; slot.region >= 0 && part < EXPERT_PARTS; part++)
                assert_expert(d, layer, expert, part,
                              d->memory[slot.region] + slot.at +
                                  expert_slot_at(&d->model->layers[layer]->routed, part));
        }
    }
}

void stand_in_begin(stand_in *d, bool wide)
{
    d->may_point = true;
    d->source->begin(d->source, wide);
    d->may_point = false;
    check_memory(d);
}

void stand_in_reclaim(stand_in *d, int pool, int pages)
{
    d->may_point = true;
    d->source->reclaim(d->source, pool, pages);
    d->may_point = false;
    monitor_lock(d->lock);
    d->pages[pool] = MAX(d->pages[pool], pages);
    for (int region = 0; region < d->device.region_count; region++) {
        assert(d->memory[region]);
        memset(d->memory[region], CACHE_BYTE, reclaimed_bytes(d, region));
    }
    monitor_unlock(d->lock);
    check_memory(d);
}

bool stand_in_has(const stand_in *d, int layer, int expert)
{
    return d->table[layer][expert].region >= 0;
}

void stand_in_check(const stand_in *d, int layer, int expert, const expert_address *address)
{
    assert_true(is_pinned(d, layer, address));
    for (int part = 0; part < EXPERT_PARTS; part++) {
        const weight *w = expert_part(&d->model->layers[layer]->routed, part);
        uintptr_t in_file = (uintptr_t)weight_line(w, expert, 0) | 256;
        assert_int_equal((uintptr_t)address->parts[part] % MAX(in_file & -in_file, 16), 0);
        assert_expert(d, layer, expert, part, address->parts[part]);
    }
}
