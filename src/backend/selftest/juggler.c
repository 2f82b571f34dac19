#include "backend/selftest/juggler.h"

#include "backend/cpu/cpu.h"
#include "base/machine.h"
#include "base/random.h"

#include <string.h>

enum { MOST_LAYERS = 4, MARGIN = 256 };

/* Who is in a place on the host or a slot on the device. */
typedef struct tenant {
    int layer, expert; /* the layer is -1 for nobody */
} tenant;

struct juggler {
    expert_source source;
    expert_device *device;
    backend *cpu;
    uint64_t seed;
    bool broken;
    const char *fault;
    const expert_set *sets[MOST_LAYERS];
    int layer_count, place_count, slot_count;
    size_t place_bytes;
    uint8_t *host;
    tenant places[MAX_EXPERTS], slots[MOST_LAYERS * MAX_EXPERTS / 3];
};

static const tenant nobody = {-1};

static int draw(juggler *j, int bound)
{
    return (int)(random_bits(&j->seed) % (uint64_t)bound);
}

static int find(const tenant *list, int count, tenant who)
{
    for (int i = 0; i < count; i++)
        if (list[i].layer == who.layer && list[i].expert == who.expert)
            return i;
    return -1;
}

static size_t host_bytes(const juggler *j)
{
    return (size_t)j->place_count * j->place_bytes;
}

/* Odd experts have gaps between their parts, and even ones lie as in a slot. */
static expert_address fill_place(juggler *j, int place, tenant who)
{
    const expert_set *set = j->sets[who.layer];
    expert_address address;
    for (int part = 0; part < EXPERT_PARTS; part++) {
        size_t byte_count = expert_part_bytes(set, part), gap = who.expert % 2 ? (size_t)(part + 1) * 32 : 0;
        uint8_t *to = j->host + (size_t)place * j->place_bytes + expert_slot_at(set, part) + gap;
        memcpy(to, weight_line(expert_part(set, part), who.expert, 0), byte_count);
        memset(to + byte_count, 0, EXPERT_SLACK_BYTES);
        address.parts[part] = to;
    }
    return address;
}

static void clear_place(juggler *j, int place)
{
    memset(j->host + (size_t)place * j->place_bytes, 0xff, j->place_bytes);
    j->places[place] = nobody;
}

static bool attach(expert_source *s, expert_device *device, progress report, error *err)
{
    (void)report;
    juggler *j = (juggler *)s;
    j->host = machine_allocate(host_bytes(j), PAGES_SPARSE);
    if (!j->host)
        return FAIL_NO_MEMORY(err);
    for (int place = 0; place < j->place_count; place++)
        clear_place(j, place);
    if (!device)
        return true;
    if (!device->pin(device, j->host, host_bytes(j), err))
        return false;
    j->device = device;
    j->cpu = s->shares_with_cpu ? cpu_backend_kind.open(&(backend_options){.threads = 2}, err) : NULL;
    return j->cpu || !s->shares_with_cpu;
}

static void detach(expert_source *s)
{
    juggler *j = (juggler *)s;
    if (j->device)
        j->device->unpin(j->device, j->host);
    if (j->cpu)
        j->cpu->close(j->cpu);
    machine_free(j->host, host_bytes(j));
}

static void reclaim(expert_source *s, int pool, int pages)
{
    (void)s, (void)pool, (void)pages;
}

static void begin(expert_source *s, bool wide)
{
    (void)wide;
    juggler *j = (juggler *)s;
    for (int move = 0; j->device && move < DIVIDE_UP(j->slot_count, 2); move++) {
        int slot = draw(j, j->slot_count);
        tenant next = {draw(j, j->layer_count)};
        next.expert = draw(j, j->sets[next.layer]->gate->matrices);
        if (j->slots[slot].layer >= 0)
            j->device->point(j->device, j->slots[slot].layer, j->slots[slot].expert, (expert_slot){-1});
        j->slots[slot] = nobody;
        if (find(j->slots, j->slot_count, next) >= 0)
            continue;
        expert_slot where = {0, (size_t)slot * j->place_bytes};
        expert_address from = fill_place(j, 0, next);
        if (!j->device->copy(j->device, next.layer, where, &from, true, NULL))
            j->fault = "a copy to a slot failed";
        j->device->point(j->device, next.layer, next.expert, where);
        j->slots[slot] = next;
        clear_place(j, 0);
    }
}

static void end(expert_source *s)
{
    juggler *j = (juggler *)s;
    for (int place = 0; place < j->place_count; place++)
        if (j->places[place].layer >= 0)
            clear_place(j, place);
}

static bool hold(expert_source *s, int layer, int expert)
{
    juggler *j = (juggler *)s;
    tenant who = {layer, expert};
    if (find(j->slots, j->slot_count, who) >= 0)
        j->fault = "an expert that is on the device was asked for";
    int place = find(j->places, j->place_count, who);
    place = place >= 0 ? place : find(j->places, j->place_count, nobody);
    if (place >= 0)
        j->places[place] = who;
    return place >= 0;
}

static bool wait(expert_source *s, int layer, int expert, expert_address *address, error *err)
{
    juggler *j = (juggler *)s;
    int place = find(j->places, j->place_count, (tenant){layer, expert});
    if (place < 0)
        j->fault = "an expert that is not held was waited for";
    if (place < 0 || j->broken)
        return FAIL(err, HEARTH_IO, "an expert could not be read");
    *address = fill_place(j, place, j->places[place]);
    return true;
}

static bool has_arrived(expert_source *s, int layer, int expert)
{
    (void)layer, (void)expert;
    return draw((juggler *)s, 2);
}

static void drop(expert_source *s, int layer, int expert)
{
    juggler *j = (juggler *)s;
    int place = find(j->places, j->place_count, (tenant){layer, expert});
    if (place >= 0)
        clear_place(j, place);
}

static void note(expert_source *s, int layer, const expert_use *uses, int count)
{
    juggler *j = (juggler *)s;
    bool seen[MAX_EXPERTS] = {0};
    for (const expert_use *use = uses; use < uses + count; use++) {
        if (use->expert < 0 || use->expert >= j->sets[layer]->gate->matrices || use->rows < 1 || seen[use->expert])
            j->fault = "the count of experts is wrong";
        else
            seen[use->expert] = true;
    }
}

static int cpu_share(expert_source *s, int layer, int misses)
{
    (void)layer;
    return draw((juggler *)s, misses + 1);
}

static bool compute(expert_source *s, int layer, const expert_job *job, error *err)
{
    (void)layer;
    backend *cpu = ((juggler *)s)->cpu;
    return cpu->mix_experts(cpu, job, err);
}

static void took(expert_source *s, int layer, int misses, int on_cpu, double us)
{
    (void)layer;
    if (on_cpu > misses || us <= 0)
        ((juggler *)s)->fault = "the time of a layer is wrong";
}

juggler *juggler_make(const trial *t, const plan *p, arena *memory, program_limits *limits)
{
    juggler *j = arena_alloc(memory, 1, sizeof *j);
    if (!j)
        return NULL;
    j->source = (expert_source){.shares_with_cpu = t->tiers == TIERS_WITH_CPU,
                                .attach = attach,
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
                                .took = took};
    j->seed = t->input_seed;
    for (const step *s = p->steps; s < p->steps + p->step_count && j->layer_count < MOST_LAYERS; s++) {
        if (s->kind != STEP_EXPERTS)
            continue;
        const expert_set *set = j->sets[j->layer_count++] = &s->experts.routed;
        j->place_count = MAX(j->place_count, set->gate->matrices);
        j->place_bytes = MAX(j->place_bytes, expert_slot_at(set, EXPERT_PARTS) + MARGIN);
        j->slot_count += set->gate->matrices / 3;
    }
    for (int slot = 0; slot < j->slot_count; slot++)
        j->slots[slot] = nobody;
    limits->expert_tiers = limits->lends_nothing = true;
    limits->expert_bytes = (size_t)j->slot_count * j->place_bytes;
    limits->experts = &j->source;
    return j;
}

void juggler_break(juggler *j, bool broken)
{
    j->broken = broken;
}

bool juggler_is_content(const juggler *j, error *err)
{
    return !j->fault || FAIL(err, HEARTH_DEVICE, "%s", j->fault);
}
