#include "backend/shader/tiers.h"

#include "backend/shader/shaders/rows_args.h"
#include "base/thread.h"

#include <string.h>

enum {
    WIDE_ROWS = 64,
    WIDE_ROWS_EACH = 16, /* for the average expert; with fewer, many are not used at all */
    IMPORT_BYTES = 1 << 30,
    LARGE_LAYER_MIB = 4000,
    ADD_THREADS = 256,
};

extern const shader shader_add;

/* Host memory that the device copies from by itself. */
typedef struct import {
    const uint8_t *pinned, *start;
    range range;
} import;

struct shader_tiers {
    expert_device device; /* first, so that one leads to the other */
    program *p;
    expert_source *source; /* once attached */
    expert_region regions[MOST_BANKS];
    placed_banks guests; /* the banks after the regions. The first slot holds zeros, and stands in for the CPU's */
    size_t guest_bytes;
    expert_entry (*homes)[MAX_EXPERTS]; /* by layer; the bank is -1 for an absent expert */
    transfer mover;                     /* for the source's copies */
    bytes imports;

    /* What the host and the device tell each other. */
    buffer *box;
    size_t routes_at, in_at, out_at, box_bytes; /* the table comes first */
    bool has_cpu_sum;                           /* else `out` holds zeros */

    /* Of the layer at hand. The CPU takes the first of the held experts. */
    int layer, held_count, cpu_count;
    int32_t held[MAX_EXPERTS];
    expert_address addresses[MAX_EXPERTS]; /* by expert */
};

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
    t->routes_at = MAX_EXPERTS * sizeof(expert_entry);
    t->in_at = t->routes_at + ROUND_UP((size_t)t->p->limits.rows * route_floats * sizeof(float), RANGE_ALIGNMENT);
    t->out_at = t->in_at + rows_bytes;
    t->box_bytes = t->out_at + rows_bytes;
}

bool tiers_lay_out(program *p, error *err)
{
    shader_tiers *t = p->tiers = arena_alloc(&p->memory, 1, sizeof *t);
    if (!t)
        return FAIL_NO_MEMORY(err);
    t->p = p;
    bank_request guests = {"one layer's experts", .grain = 1};
    for (const expert_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
        int most_used = p->limits.rows * (layer->step->experts.routes.width / 2);
        guests.units = MAX(guests.units, 1 + (size_t)MIN(layer->experts, most_used));
        guests.unit_bytes = t->guest_bytes = MAX(t->guest_bytes, layer->slot_bytes);
    }
    size_t before_bytes = p->placed_bytes, most_bytes = p->owner->traits.most_range_bytes;
    if (!program_place_banks(p, &guests, &t->guests, err))
        return false;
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
    p->need.host_bytes += t->box_bytes + sizeof *t + (size_t)p->layer_count * sizeof *t->homes;
    return true;
}

static void unpin(expert_device *d, void *memory)
{
    shader_tiers *t = (shader_tiers *)d;
    import *all = (void *)t->imports.data;
    for (size_t i = 0; i < t->imports.length / sizeof *all; i++) {
        if (all[i].pinned != memory)
            continue;
        buffer_close(all[i].range.buffer);
        all[i] = (import){0};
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
import piece = {memory, (uint8_t *) memory + at, {.bytes = MIN(byte_count - at, most) / grain * grain } };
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
    const import *all = (const void *)t->imports.data;
    for (size_t i = 0; i < t->imports.length / sizeof *all; i++) {
        size_t at = (uintptr_t)host - (uintptr_t)all[i].start;
        if (at < all[i].range.bytes && byte_count <= all[i].range.bytes - at)
            return range_part(all[i].range, at, byte_count);
    }
    return (range){0};
}

static bool copy_expert(shader_tiers *t, transfer *by, int layer, expert_entry slot, const expert_address *host,
                        bool to_device, error *err)
{
    const expert_set *set = &t->p->layers[layer].step->experts.routed;
    range bank = program_range(t->p, t->p->layers[layer].slots.places[slot.bank]);
    for (int part = 0; part < EXPERT_PARTS; part++) {
        range own = range_part(bank, (size_t)slot.at + expert_slot_at(set, part),
                               expert_part_bytes(set, part) + EXPERT_SLACK_BYTES);
        range there = imported(t, host->parts[part], own.bytes);
        if (there.bytes)
            transfer_copy(by, to_device ? own : there, to_device ? there : own);
        else if (to_device)
            transfer_send(by, own, host->parts[part]);
        else if (!transfer_fetch(by, (void *)host->parts[part], own, err))
            return false;
    }
    return true;
}

static bool copy(expert_device *d, int layer, expert_slot slot, const expert_address *host, bool to_device, error *err)
{
    shader_tiers *t = (shader_tiers *)d;
    return copy_expert(t, &t->mover, layer, (expert_entry){slot.region, (int32_t)slot.at}, host, to_device, err) &&
           transfer_finish(&t->mover, err);
}

static void point(expert_device *d, int layer, int expert, expert_slot slot)
{
    ((shader_tiers *)d)->homes[layer][expert] = (expert_entry){slot.region, (int32_t)slot.at};
}

bool tiers_attach(program *p, progress report, error *err)
{
    shader_tiers *t = p->tiers;
    t->device.pin = pin, t->device.unpin = unpin, t->device.copy = copy, t->device.point = point;
    t->homes = arena_alloc(&p->memory, (size_t)p->layer_count, sizeof *t->homes);
    if (!t->homes)
        return FAIL_NO_MEMORY(err);
    memset(t->homes, -1, (size_t)p->layer_count * sizeof *t->homes);
    t->mover.always_stages = p->owner->cuts_small;
    t->box = buffer_open(p->owner->device, MEMORY_HOST, t->box_bytes, err);
    if (!t->box || !transfer_open(&t->mover, p->owner->device, err))
        return false;
    memset(buffer_data(t->box), 0, t->box_bytes);
    t->source = p->limits.experts;
    return t->source->attach(t->source, &t->device, report, err);
}

void tiers_detach(program *p)
{
    shader_tiers *t = p->tiers;
    if (t->source)
        t->source->detach(t->source);
    transfer_close(&t->mover);
    buffer_close(t->box);
    bytes_free(&t->imports);
}

/* ---- Recording ---- */

static bool cpu_may_share(const shader_tiers *t, int rows)
{
    return rows <= MOST_JOB_ROWS && (!t->source || t->source->shares_with_cpu);
}

static floats in_box(const shader_tiers *t, size_t at, int rows, int width)
{
    return (floats){{t->box, at, (size_t)rows * (size_t)width * sizeof(float)}, 0, width};
}

void tiers_record_question(dispatcher *d, const step *s)
{
    const shader_tiers *t = d->program->tiers;
    const experts_step *e = &s->experts;
    dispatch_copy(d, in_box(t, t->routes_at, d->rows, e->routes.width), floats_of(d, e->routes), (range){0}, d->rows,
                  e->routes.width);
    if (cpu_may_share(t, d->rows))
        dispatch_copy(d, in_box(t, t->in_at, d->rows, e->in.width), floats_of(d, e->in), (range){0}, d->rows,
                      e->in.width);
    segment_cut(d, AFTER_ANSWER);
    int words = 2 * e->routed.gate->matrices;
    dispatch_copy(d, (floats){expert_table(d, e)}, in_box(t, 0, 1, words), (range){0}, 1, words);
}

void tiers_record_cpu_sum(dispatcher *d, const step *s)
{
    const shader_tiers *t = d->program->tiers;
    if (!cpu_may_share(t, d->rows))
        return;
    segment_cut(d, AFTER_CPU);
    floats out = floats_of(d, s->out);
    struct add_args args = {s->out.width, out.pitch, s->experts.scale};
    DISPATCH(d, args, &shader_add, .grid = {DIVIDE_UP(args.width, ADD_THREADS), d->rows}, .threads = ADD_THREADS,
             .reads = {in_box(t, t->out_at, d->rows, args.width).range}, .writes[1] = out.range);
}

/* ---- Running ---- */

static float *box_floats(const shader_tiers *t, size_t at)
{
    return (void *)(buffer_data(t->box) + at);
}

static bool is_tuning(const shader_tiers *t)
{
    return t->p->owner->tuner.round != NULL;
}

/* Lists the experts that the routes name, and holds the absent ones. */
static bool hold_misses(shader_tiers *t, int rows, error *err)
{
    const expert_layer *layer = t->p->layers + t->layer;
    expert_entry *table = (void *)buffer_data(t->box);
    const float *routes = box_floats(t, t->routes_at);
    int width = layer->step->experts.routes.width, counts[MAX_EXPERTS] = {0}, use_count = 0;
    for (int r = 0; r < rows; r++, routes += width)
        for (int i = 0; i < width / 2; i++)
            counts[routes[i] >= 0 && routes[i] < (float)layer->experts ? (int)routes[i] : 0]++;
    expert_use uses[MAX_EXPERTS];
    for (int e = 0; e < layer->experts; e++) {
        bool is_absent = t->homes[t->layer][e].bank < 0;
        table[e] = is_absent ? (expert_entry){t->device.region_count, 0} : t->homes[t->layer][e];
        if (!counts[e])
            continue;
        uses[use_count++] = (expert_use){e, counts[e]};
        if (is_absent && !t->source->hold(t->source, t->layer, t->held[t->held_count++] = e))
            return FAIL_NO_EXPERT_ROOM(err);
    }
    if (!is_tuning(t))
        t->source->note(t->source, t->layer, uses, use_count);
    return true;
}

static bool await_expert(shader_tiers *t, int expert, error *err)
{
    return t->source->wait(t->source, t->layer, expert, t->addresses + expert, err);
}

/* The device has finished all that came before, so the guests and the holds of the last layer can go. */
static bool answer(shader_tiers *t, int layer, int rows, int64_t *shared_us, error *err)
{
    for (int i = 0; i < t->held_count; i++)
        t->source->drop(t->source, t->layer, t->held[i]);
    t->layer = layer;
    t->held_count = t->cpu_count = 0;
    if (!hold_misses(t, rows, err))
        return false;
    bool shares = t->held_count && cpu_may_share(t, rows) && !is_tuning(t);
    for (int i = 0; shares && i < t->held_count; i++)
        if (!await_expert(t, t->held[i], err))
            return false;
    *shared_us = shares ? clock_us() : 0;
    t->cpu_count = shares ? t->source->cpu_share(t->source, layer, t->held_count) : 0;

    expert_entry *table = (void *)buffer_data(t->box);
    for (int i = t->cpu_count, per_bank = t->guests.units_per_bank; i < t->held_count; i++) {
        int e = t->held[i], guest = 1 + i - t->cpu_count;
        table[e] = (expert_entry){t->device.region_count + guest / per_bank,
                                  (int32_t)((size_t)(guest % per_bank) * t->guest_bytes)};
        if ((!shares && !await_expert(t, e, err)) ||
            !copy_expert(t, &t->p->owner->transfer, layer, table[e], t->addresses + e, true, err))
            return false;
    }
    transfer_flush(&t->p->owner->transfer);
    return true;
}

/* While the device works on the other experts. */
static bool compute_on_cpu(shader_tiers *t, int rows, error *err)
{
    const experts_step *e = &t->p->layers[t->layer].step->experts;
    float *routes = box_floats(t, t->routes_at), *out = box_floats(t, t->out_at);
    if (!t->cpu_count) {
        if (t->has_cpu_sum)
            memset(out, 0, t->box_bytes - t->out_at);
        t->has_cpu_sum = false;
        return true;
    }
    int used = e->routes.width / 2;
    for (int pair = 0; pair < rows * used; pair++) {
        float *id = routes + pair / used * e->routes.width + pair % used;
        bool taken = false;
        for (int i = 0; i < t->cpu_count; i++)
            taken |= *id == (float)t->held[i];
        *id = taken ? *id : -1;
    }
    t->has_cpu_sum = true;
    expert_job job = {e, rows, box_floats(t, t->in_at), routes, t->addresses, out};
    return t->source->compute(t->source, t->layer, &job, err);
}

static bool play_segments(shader_tiers *t, const segment *segments, size_t count, const run_shape *shape, error *err)
{
    const program *p = t->p;
    int64_t shared_us = 0;
    for (const segment *s = segments; s < segments + count; s++) {
        const step *first = p->plan->steps + s->first_step;
        int rows = first->wanted_only ? shape->wanted : shape->rows;
        if (s->start == AFTER_ANSWER) {
            list_wait(s[-1].list);
            int layer = (int)(program_layer(p, &first->experts) - p->layers);
            if (!device_is_well(p->owner->device, err) || !answer(t, layer, rows, &shared_us, err))
                return false;
        }
        if (s->start == AFTER_CPU && !compute_on_cpu(t, rows, err))
            return false;
        list_submit(s->list);
        if (s->start == AFTER_CPU && shared_us && !shape->profiled) {
            list_wait(s[-1].list);
            t->source->took(t->source, t->layer, t->held_count, t->cpu_count, (double)(clock_us() - shared_us + 1));
        }
    }
    return true;
}

bool tiers_play(program *p, const segment *segments, size_t count, const run_shape *shape, error *err)
{
    shader_tiers *t = p->tiers;
    int used = p->layers->step->experts.routes.width / 2;
    t->held_count = 0;
    t->source->begin(t->source, shape->rows > WIDE_ROWS && shape->spans < shape->rows &&
                                    shape->rows * used >= WIDE_ROWS_EACH * p->layers->experts);
    bool done = play_segments(t, segments, count, shape, err);
    transfer_finish(&p->owner->transfer, NULL);
    for (size_t i = 0; i < count; i++)
        list_wait(segments[i].list);
    t->source->end(t->source);
    return done;
}
