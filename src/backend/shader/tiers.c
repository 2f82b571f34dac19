/* The memory of a program with tiers, what it offers the source, and its segments. */
#include "backend/shader/tiers.h"

#include "backend/shader/shaders/rows_args.h"

#include <string.h>

enum {
    IMPORT_BYTES = 1 << 30,
    LARGE_LAYER_MIB = 4000,
    ADD_THREADS = 256,
};

extern const shader shader_add;

/* Host memory that the device copies from by itself. */
typedef struct imported_memory {
    const uint8_t *pinned, *start;
    range range;
} imported_memory;

/* ---- Memory ---- */

size_t tiers_most_bytes(const device_traits *traits)
{
    size_t guest_banks = MIN(DIVIDE_UP((size_t)LARGE_LAYER_MIB << 20, traits->most_range_bytes), MOST_BANKS / 2);
    return (MOST_BANKS - guest_banks) * traits->most_range_bytes;
}

static void lay_out_box(shader_tiers *t)
{
    size_t route_floats = 0, row_floats = 0;
    for (const expert_layer *layer = t->p->layers; layer < t->p->layers + t->p->layer_count; layer++) {
        route_floats = MAX(route_floats, (size_t)layer->step->experts.routes.width);
        row_floats = MAX(row_floats, (size_t)MAX(layer->step->experts.in.width, layer->step->out.width));
    }
    size_t rows_bytes = ROUND_UP(MOST_JOB_ROWS * row_floats * sizeof(float), RANGE_ALIGNMENT);
    t->answer_at = t->tables.bytes;
    t->routes_at = t->answer_at + MAX_EXPERTS * sizeof(expert_entry);
    t->in_at = t->routes_at + ROUND_UP((size_t)t->p->limits.rows * route_floats * sizeof(float), RANGE_ALIGNMENT);
    t->out_at = t->in_at + rows_bytes;
    t->box_bytes = t->out_at + rows_bytes;
}

static bool place_tables(shader_tiers *t, error *err)
{
    program *p = t->p;
    size_t byte_count = 0;
    for (expert_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
        layer->table = (place){0, byte_count, (size_t)layer->experts * sizeof(expert_entry)};
        byte_count += ROUND_UP(layer->table.bytes, RANGE_ALIGNMENT);
    }
    if (!program_place(p, byte_count, "the tables of experts", &t->tables, err))
        return false;
    for (expert_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++)
        layer->table = (place){t->tables.buffer, t->tables.at + layer->table.at, layer->table.bytes};
    return true;
}

bool tiers_lay_out(program *p, error *err)
{
    shader_tiers *t = p->tiers = arena_alloc(&p->memory, 1, sizeof *t);
    if (!t)
        return FAIL_NO_MEMORY(err);
    t->p = p;
    if (!place_tables(t, err))
        return false;
    bank_request guests = {"one layer's experts", .grain = 1};
    for (const expert_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
        int most_used = p->limits.rows * (layer->step->experts.routes.width / 2);
        guests.units = MAX(guests.units, 1 + (size_t)MIN(layer->experts, most_used));
        guests.unit_bytes = t->guest_bytes = MAX(t->guest_bytes, layer->slot_bytes);
    }
    size_t before_bytes = p->placed_bytes, most_bytes = p->owner->traits.most_range_bytes;
    if (!program_place_banks(p, &guests, &t->guests, err))
        return false;
    t->guest_count = (int)guests.units - 1;
    p->guest_bytes = p->placed_bytes - before_bytes;
    size_t reach_bytes = (size_t)(MOST_BANKS - t->guests.count) * most_bytes;
    if (p->limits.expert_bytes > reach_bytes)
        return FAIL(err, HEARTH_UNSUPPORTED, "this device's shaders reach %zu MiB of cached experts, not %zu",
                    reach_bytes >> 20, p->limits.expert_bytes >> 20);

    placed_banks all = {0};
    for (size_t at = 0; at < p->limits.expert_bytes; at += most_bytes, all.count++) {
        t->regions[all.count] = (expert_region){MIN(most_bytes, p->limits.expert_bytes - at), -1};
        if (!program_place(p, t->regions[all.count].bytes, "the cache of experts", all.places + all.count, err))
            return false;
    }
    t->device = (expert_device){t->regions, all.count};
    for (int i = 0; i < t->guests.count; i++)
        all.places[all.count++] = t->guests.places[i];
    for (int i = 0; i < p->layer_count; i++)
        p->layers[i].slots = all;
    lay_out_box(t);
    p->need.host_bytes += t->box_bytes + sizeof *t;
    return true;
}

static void unpin(expert_device *d, void *memory)
{
    shader_tiers *t = (shader_tiers *)d;
    imported_memory *all = (void *)t->imports.data;
    for (size_t i = 0; i < t->imports.length / sizeof *all; i++) {
        if (all[i].pinned != memory)
            continue;
        buffer_close(all[i].range.buffer);
        all[i] = (imported_memory){0};
    }
}

/* What the driver does not take is copied through the stages, as is a last part of a page. */
static bool pin(expert_device *d, void *memory, size_t byte_count, error *err)
{
    shader_tiers *t = (shader_tiers *)d;
    const shader_backend *own = t->p->owner;
    size_t grain = own->traits.import_alignment, most = MIN((size_t)IMPORT_BYTES, own->traits.most_buffer_bytes);
    if (!grain || (own->base.device.shares_ram && !own->cuts_small))
        return true;
    size_t at = (grain - (uintptr_t)memory % grain) % grain;
    while (at + grain <= byte_count) {
        imported_memory piece = {memory, (uint8_t *)memory + at, {.bytes = MIN(byte_count - at, most) / grain * grain}};
        piece.range.buffer = buffer_import(own->device, (uint8_t *)memory + at, piece.range.bytes, NULL);
        if (!piece.range.buffer)
            break;
        bytes_append(&t->imports, &piece, sizeof piece);
        if (t->imports.failed) {
            buffer_close(piece.range.buffer);
            unpin(d, memory);
            return FAIL_NO_MEMORY(err);
        }
        at += piece.range.bytes;
    }
    return true;
}

/* None unless one import holds all of it. */
static range imported(const shader_tiers *t, const void *host, size_t byte_count)
{
    const imported_memory *all = (const void *)t->imports.data;
    for (size_t i = 0; i < t->imports.length / sizeof *all; i++) {
        size_t at = (uintptr_t)host - (uintptr_t)all[i].start;
        if (at < all[i].range.bytes && byte_count <= all[i].range.bytes - at)
            return range_part(all[i].range, at, byte_count);
    }
    return (range){0};
}

/* From a part to the end of the same or a later one, with its slack. */
static range parts_in_slot(const shader_tiers *t, int layer, expert_entry slot, int first, int last)
{
    const expert_set *set = &t->p->layers[layer].step->experts.routed;
    size_t at = expert_slot_at(set, first), end = expert_slot_at(set, last) + expert_part_bytes(set, last);
    return range_part(program_range(t->p, t->p->layers[layer].slots.places[slot.bank]), (size_t)slot.at + at,
                      end + EXPERT_SLACK_BYTES - at);
}

void tiers_send(const shader_tiers *t, transfer *by, int layer, expert_entry slot, const expert_address *host)
{
    const expert_set *set = &t->p->layers[layer].step->experts.routed;
    int together = EXPERT_PARTS;
    for (int part = 1; part < EXPERT_PARTS; part++)
        if ((uintptr_t)host->parts[part] - (uintptr_t)host->parts[0] != expert_slot_at(set, part))
            together = 1;
    for (int part = 0; part < EXPERT_PARTS; part += together) {
        range own = parts_in_slot(t, layer, slot, part, part + together - 1);
        range there = imported(t, host->parts[part], own.bytes);
        if (there.bytes)
            transfer_copy(by, own, there);
        else
            transfer_send(by, own, host->parts[part]);
    }
}

static bool copy(expert_device *d, int layer, expert_slot slot, const expert_address *host, bool to_device, error *err)
{
    shader_tiers *t = (shader_tiers *)d;
    expert_entry entry = {slot.region, (int32_t)slot.at};
    if (to_device)
        tiers_send(t, &t->mover, layer, entry, host);
    for (int part = 0; part < EXPERT_PARTS && !to_device; part++) {
        range own = parts_in_slot(t, layer, entry, part, part), there = imported(t, host->parts[part], own.bytes);
        if (there.bytes)
            transfer_copy(&t->mover, there, own);
        else if (!transfer_fetch(&t->mover, (void *)host->parts[part], own, err))
            return false;
    }
    return transfer_finish(&t->mover, err);
}

static void point(expert_device *d, int layer, int expert, expert_slot slot)
{
    tiers_homes((shader_tiers *)d, layer)[expert] =
        slot.region < 0 ? (expert_entry){d->region_count, 0} : (expert_entry){slot.region, (int32_t)slot.at};
}

bool tiers_attach(program *p, progress report, error *err)
{
    shader_tiers *t = p->tiers;
    t->device.pin = pin, t->device.unpin = unpin, t->device.copy = copy, t->device.point = point;
    t->had_guests = arena_alloc(&p->memory, (size_t)p->layer_count, sizeof *t->had_guests);
    if (!t->had_guests)
        return FAIL_NO_MEMORY(err);
    t->mover.always_stages = t->streamer.always_stages = p->owner->cuts_small;
    t->box = buffer_open(p->owner->device, MEMORY_HOST, t->box_bytes, err);
    if (!t->box || !transfer_open(&t->mover, p->owner->device, QUEUE_COPIES, err) ||
        !transfer_open(&t->streamer, p->owner->device, QUEUE_COPIES, err))
        return false;
    memset(buffer_data(t->box), 0, t->box_bytes);
    for (int layer = 0; layer < p->layer_count; layer++)
        for (int expert = 0; expert < p->layers[layer].experts; expert++)
            point(&t->device, layer, expert, (expert_slot){-1});
    t->source = p->limits.experts;
    return t->source->attach(t->source, &t->device, report, err);
}

void tiers_detach(program *p)
{
    shader_tiers *t = p->tiers;
    if (t->source)
        t->source->detach(t->source);
    transfer_close(&t->mover);
    transfer_close(&t->streamer);
    buffer_close(t->box);
    bytes_free(&t->imports);
}

/* ---- Recording ---- */

static floats box_rows(const shader_tiers *t, size_t at, int rows, int width)
{
    return (floats){{t->box, at, (size_t)rows * (size_t)width * sizeof(float)}, 0, width};
}

static void record_tables(dispatcher *d, range tables, size_t from)
{
    int words = (int)(tables.bytes / sizeof(float));
    dispatch_copy(d, (floats){tables}, box_rows(d->program->tiers, from, 1, words), (range){0}, 1, words);
}

void tiers_record_start(dispatcher *d)
{
    record_tables(d, program_range(d->program, d->program->tiers->tables), 0);
}

void tiers_record_experts(dispatcher *d, const step *s)
{
    const shader_tiers *t = d->program->tiers;
    const experts_step *e = &s->experts;
    dispatch_copy(d, box_rows(t, t->routes_at, d->rows, e->routes.width), floats_of(d, e->routes), (range){0}, d->rows,
                  e->routes.width);
    if (tiers_cpu_may_share(t, d->rows))
        dispatch_copy(d, box_rows(t, t->in_at, d->rows, e->in.width), floats_of(d, e->in), (range){0}, d->rows,
                      e->in.width);
    if (d->rows <= MOST_JOB_ROWS && d->recording->run) {
        segment_cut(d, AS_A_GUESS);
        dispatch_experts(d, s);
        d->recording->scratch_used = 0;
    }
    segment_cut(d, AFTER_ANSWER);
    record_tables(d, expert_table(d, e), t->answer_at);
    dispatch_experts(d, s);
    segment_cut(d, AFTER_EXPERTS);
    floats out = floats_of(d, s->out);
    struct add_args args = {s->out.width, out.pitch, e->scale};
    if (tiers_cpu_may_share(t, d->rows))
        DISPATCH(d, args, &shader_add, .grid = {DIVIDE_UP(args.width, ADD_THREADS), d->rows}, .threads = ADD_THREADS,
                 .reads = {box_rows(t, t->out_at, d->rows, args.width).range}, .writes[1] = out.range);
}
