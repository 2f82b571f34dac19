/* Experts in host memory: a pool of frames that the reader fills. */
#include "experts/tier_parts.h"

#include "base/machine.h"

#include <assert.h>
#include <string.h>

enum { PASSING_LAYERS = 2 }; /* a wide run works on one and reads the next */

static void count_frames(const expert_tiers *t, int *counts)
{
    const expert_layout *l = &t->layout;
    if (t->host_holds_all) {
        for (int c = 0; c < l->class_count; c++)
            counts[c] = l->classes[c].experts;
        return;
    }
    counts[l->class_count - 1] = l->widest_layer;
    size_t room_bytes = t->options.host_bytes - layout_pool_bytes(l, counts);
    for (int c; (c = layout_neediest_class(l, counts, room_bytes, true)) >= 0; counts[c]++)
        room_bytes -= l->classes[c].frame_bytes;
}

/* Each file is opened once, however many weights lie in it. */
static bool open_files(expert_tiers *t, error *err)
{
    host_tier *h = &t->host;
    size_t weights = (size_t)t->layout.layer_count * EXPERT_PARTS;
    const file_map **maps = arena_alloc(&t->attached_memory, weights, sizeof(file_map *));
    h->open_files = arena_alloc(&t->attached_memory, weights, sizeof(direct_file *));
    h->files = arena_alloc(&t->attached_memory, (size_t)t->layout.layer_count, sizeof *h->files);
    if (!maps || !h->open_files || !h->files)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < (int)weights; i++) {
        const weight *w = expert_part(&t->layout.layers[i / EXPERT_PARTS].step->routed, i % EXPERT_PARTS);
        const file_map *map = w->mapped ? file_map_find(w->data) : NULL;
        if (!map)
            continue;
        int known = 0;
        while (known < h->file_count && maps[known] != map)
            known++;
        if (known == h->file_count) {
            maps[h->file_count++] = map;
            if (!(h->open_files[known] = direct_file_open(map, t->host_holds_all, err)))
                return false;
        }
        h->files[i / EXPERT_PARTS][i % EXPERT_PARTS] = (weight_file){h->open_files[known], map->data};
    }
    return true;
}

bool host_open(expert_tiers *t, error *err)
{
    host_tier *h = &t->host;
    arena *memory = &t->attached_memory;
    int *counts = arena_alloc(memory, (size_t)t->layout.class_count, sizeof *counts);
    if (!counts)
        return FAIL_NO_MEMORY(err);
    count_frames(t, counts);
    if (!shelf_make(&h->shelf, counts, t->layout.class_count, memory) ||
        !(h->frames = arena_alloc(memory, (size_t)h->shelf.count, sizeof *h->frames)) ||
        !(h->passing.ids = arena_alloc(memory, (size_t)h->shelf.count, sizeof(int))) ||
        !(h->listed.ids = arena_alloc(memory, (size_t)t->layout.experts, sizeof(int))))
        return FAIL_NO_MEMORY(err);
    h->pool_bytes = layout_pool_bytes(&t->layout, t->host_holds_all ? NULL : counts);
    h->pool = machine_allocate(h->pool_bytes, PAGES_HUGE);
    if (!h->pool)
        return FAIL(err, HEARTH_NO_MEMORY, "out of memory for %zu MiB of experts", h->pool_bytes >> 20);
    char *next = h->pool + SECTOR_BYTES;
    for (int at = 0; at < h->shelf.count; at++) {
        h->frames[at].memory = next;
        const class_sizes *size = &t->layout.classes[h->shelf.places[at].size_class];
        next += t->host_holds_all ? size->slot_bytes : size->frame_bytes;
    }
    t->counts.room_bytes[TIER_HOST] = h->pool_bytes;
    return open_files(t, err);
}

void host_close(expert_tiers *t)
{
    host_tier *h = &t->host;
    if (h->pinned)
        t->device.device->unpin(t->device.device, h->pool);
    machine_free(h->pool, h->pool_bytes);
    for (int i = 0; i < h->file_count; i++)
        direct_file_close(h->open_files[i]);
    *h = (host_tier){0};
}

/* ---- Frames ---- */

static const char *part_source(const expert_tiers *t, int id, int part)
{
    const expert_layer *layer = layer_of(t, id);
    const weight *w = expert_part(&layer->step->routed, part);
    return (const char *)w->data + (size_t)(id - layer->first_id) * w->matrix_bytes;
}

expert_address host_address(const expert_tiers *t, int id)
{
    const frame *f = &t->host.frames[t->experts[id].frame];
    const expert_layer *layer = layer_of(t, id);
    expert_address address;
    for (int part = 0; part < EXPERT_PARTS; part++) {
        size_t lead = (uintptr_t)part_source(t, id, part) % SECTOR_BYTES / EXPERT_ALIGNMENT * EXPERT_ALIGNMENT;
        address.parts[part] = f->memory + (f->as_slot ? layer->slot_at[part] : layer->frame_at[part] + lead);
    }
    return address;
}

static void set_state(expert_state *e, frame_state state)
{
    e->frame_state = (uint8_t)state;
    publish_tier(e);
}

static void lose_frame(expert_state *e)
{
    e->frame = NOWHERE;
    set_state(e, FRAME_NONE);
}

void host_trim(expert_tiers *t, int id)
{
    expert_state *e = &t->experts[id];
    if (e->frame == NOWHERE || t->host.shelf.places[e->frame].locks)
        return;
    if (e->frame_state == FRAME_FAILED || (e->pointed && !t->host_holds_all)) {
        shelf_vacate(&t->host.shelf, e->frame);
        lose_frame(e);
    }
}

void host_lock(expert_tiers *t, int id)
{
    t->host.shelf.places[t->experts[id].frame].locks++;
}

void host_unlock(expert_tiers *t, int id)
{
    t->host.shelf.places[t->experts[id].frame].locks--;
    host_trim(t, id);
}

static void take_over(expert_tiers *t, int at, int id)
{
    lose_frame(&t->experts[t->host.shelf.places[at].id]);
    t->host.shelf.places[at].id = id;
    t->host.shelf.places[at].in_use = false;
    t->experts[id].frame = at;
}

static bool take_vacant(expert_tiers *t, int id)
{
    t->experts[id].frame = shelf_take(&t->host.shelf, layer_of(t, id)->size_class, id);
    return t->experts[id].frame != NOWHERE;
}

static bool take_passing(expert_tiers *t, int id)
{
    const host_tier *h = &t->host;
    for (int i = 0; i < h->passing.count; i++) {
        const place *p = &h->shelf.places[h->passing.ids[i]];
        if (!p->locks && p->id != NOBODY && p->size_class >= layer_of(t, id)->size_class) {
            take_over(t, h->passing.ids[i], id);
            return true;
        }
    }
    return false;
}

static bool take_coldest(expert_tiers *t, int id)
{
    host_tier *h = &t->host;
    int widest = t->layout.widest_layer;
    if (t->wide && h->holds >= widest && h->passing.count >= PASSING_LAYERS * widest)
        return false;
    int at = shelf_coldest(&h->shelf, layer_of(t, id)->size_class, &t->forecast);
    if (at == NOWHERE)
        return false;
    take_over(t, at, id);
    if (t->wide && !h->frames[at].passing) {
        h->frames[at].passing = true;
        h->passing.ids[h->passing.count++] = at;
    }
    return true;
}

/* ---- Reads ---- */

static void start_read(expert_tiers *t, int id, bool urgent)
{
    expert_state *e = &t->experts[id];
    read_request *request = &t->host.frames[e->frame].request;
    t->host.frames[e->frame].as_slot = t->host_holds_all;
    t->host.frames[e->frame].run = t->host.run;
    expert_address address = host_address(t, id);
    *request = (read_request){0};
    for (int part = 0; part < EXPERT_PARTS; part++) {
        weight_file in = t->host.files[e->layer][part];
        const char *from = part_source(t, id, part);
        size_t lead = in.file && !t->host_holds_all ? (uintptr_t)from % SECTOR_BYTES : 0;
        read_part *p = &request->parts[part];
        *p = (read_part){.file = in.file,
                         .from = from,
                         .to = (char *)address.parts[part] + lead % EXPERT_ALIGNMENT - lead,
                         .bytes = lead + expert_part_bytes(&layer_of(t, id)->step->routed, part)};
        if (in.file)
            p->offset = (uint64_t)(from - (const char *)in.start) - lead;
    }
    set_state(e, FRAME_READING);
    host_lock(t, id);
    t->host.reads++;
    reader_start(t->reader, request, urgent);
}

/* A part that the file does not align has been read a few bytes past its place. */
static void finish_parts(const expert_tiers *t, int id, const read_request *request)
{
    expert_address address = host_address(t, id);
    for (int part = 0; part < EXPERT_PARTS; part++) {
        size_t byte_count = expert_part_bytes(&layer_of(t, id)->step->routed, part);
        const char *read = request->parts[part].to + request->parts[part].bytes - byte_count;
        char *place_of_part = (char *)address.parts[part];
        if (read != place_of_part)
            memmove(place_of_part, read, byte_count);
        memset(place_of_part + byte_count, 0, EXPERT_SLACK_BYTES);
    }
}

/* A run fails only by a read of its own: the file may have come back since an earlier one began. */
static void collect_reads(expert_tiers *t)
{
    host_tier *h = &t->host;
    for (const read_request *request = reader_finished(t->reader), *next; request; request = next) {
        next = request->next;
        const frame *f = (const frame *)request;
        int id = h->shelf.places[f - h->frames].id;
        if (request->failed_file && t->experts[id].held && f->run != h->run) {
            start_read(t, id, true);
        } else {
            set_state(&t->experts[id], request->failed_file ? FRAME_FAILED : FRAME_READY);
            finish_parts(t, id, request);
        }
        h->reads--;
        host_unlock(t, id);
    }
}

void host_read_ahead(expert_tiers *t, int id)
{
    if (take_vacant(t, id))
        start_read(t, id, false);
}

bool host_expect(expert_tiers *t, int id)
{
    if (!take_vacant(t, id)) {
        int at = shelf_coldest(&t->host.shelf, layer_of(t, id)->size_class, &t->forecast);
        if (at == NOWHERE ||
            forecast_uses(&t->forecast, t->host.shelf.places[at].id) >= forecast_uses(&t->forecast, id))
            return false;
        take_over(t, at, id);
    }
    t->host.frames[t->experts[id].frame].as_slot = true;
    set_state(&t->experts[id], FRAME_RETURNING);
    host_lock(t, id);
    return true;
}

void host_returned(expert_tiers *t, int id, bool failed)
{
    if (failed)
        start_read(t, id, true);
    else
        set_state(&t->experts[id], FRAME_READY);
    host_unlock(t, id);
}

/* ---- Holds ---- */

static bool await_move(expert_tiers *t)
{
    bool ended = mover_wait(t->device.mover, PATIENCE_US);
    device_collect(t);
    return ended;
}

static bool await_read(expert_tiers *t)
{
    bool ended = reader_wait(t->reader, PATIENCE_US);
    collect_reads(t);
    return ended;
}

/* Moves and reads that nobody waits for lock frames too, but must not deny a layer its room. */
static bool find_frame(expert_tiers *t, int id)
{
    collect_reads(t);
    while (!take_vacant(t, id) && !take_passing(t, id) && !take_coldest(t, id)) {
        if (t->host.holds >= t->layout.widest_layer)
            return false;
        bool moving = t->device.mover && mover_pending(t->device.mover);
        if (moving ? !await_move(t) : !t->host.reads || !await_read(t))
            return false;
    }
    return true;
}

static void list(expert_tiers *t, int id)
{
    if (!t->experts[id].listed)
        t->host.listed.ids[t->host.listed.count++] = id;
    t->experts[id].listed = true;
}

bool host_hold(expert_tiers *t, int id)
{
    expert_state *e = &t->experts[id];
    if (e->held)
        return true;
    if (e->frame_state == FRAME_READING)
        collect_reads(t);
    if (e->frame_state == FRAME_READING) {
        reader_hurry(t->reader, &t->host.frames[e->frame].request);
    } else if (e->frame_state == FRAME_NONE) {
        if (!find_frame(t, id))
            return false;
        start_read(t, id, true);
    }
    list(t, id);
    e->was_absent |= e->frame_state == FRAME_READING;
    e->held = true;
    t->host.holds++;
    t->host.shelf.places[e->frame].in_use = !t->wide;
    host_lock(t, id);
    return true;
}

bool host_has_arrived(expert_tiers *t, int id)
{
    const expert_state *e = &t->experts[id];
    if (e->frame_state == FRAME_RETURNING)
        device_collect(t);
    if (e->frame_state == FRAME_READING)
        collect_reads(t);
    return e->frame_state == FRAME_READY || e->frame_state == FRAME_FAILED;
}

static bool fail_stalled(const expert_tiers *t, int id, error *err)
{
    const file_map *map = file_map_find(part_source(t, id, 0));
    return FAIL(err, HEARTH_IO, "cannot read %s: nothing came for %d seconds", map ? map->path : "the model",
                PATIENCE_US / 1000000);
}

bool host_wait(expert_tiers *t, int id, expert_address *address, error *err)
{
    const expert_state *e = &t->experts[id];
    assert(e->held);
    while (e->frame_state == FRAME_RETURNING)
        if (!await_move(t))
            return FAIL(err, HEARTH_IO, "the device copied no expert for %d seconds", PATIENCE_US / 1000000);
    while (e->frame_state == FRAME_READING)
        if (!await_read(t))
            return fail_stalled(t, id, err);
    if (e->frame_state == FRAME_FAILED) {
        const read_request *request = &t->host.frames[e->frame].request;
        direct_file_explain(request->failed_file, request->code, err);
        return false;
    }
    *address = host_address(t, id);
    return true;
}

void host_drop(expert_tiers *t, int id)
{
    if (!t->experts[id].held)
        return;
    t->experts[id].held = false;
    t->host.holds--;
    host_unlock(t, id);
}

void host_begin(expert_tiers *t)
{
    host_tier *h = &t->host;
    h->run++;
    collect_reads(t);
    while (!t->wide && h->passing.count)
        h->frames[h->passing.ids[--h->passing.count]].passing = false;
}

void host_end(expert_tiers *t)
{
    for (id_list *listed = &t->host.listed; listed->count;) {
        int id = listed->ids[--listed->count];
        host_drop(t, id);
        expert_state *e = &t->experts[id];
        e->listed = e->was_absent = e->was_cpu = false;
        if (e->frame != NOWHERE)
            t->host.shelf.places[e->frame].in_use = false;
    }
}
