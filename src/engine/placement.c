/* What a choice of placement comes to: its stages, and the memory that they take. */
#include "engine/placement.h"

#include "state/state.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MIB = 1 << 20, PACKETS_AT_HAND = 4 };

hearth_device placement_describe_device(const device_info *device)
{
    hearth_device out = {
        .total_bytes = device->total_bytes, .free_bytes = device->free_bytes, .is_gpu = device->is_gpu};
    _Static_assert(sizeof out.name == sizeof device->name && sizeof out.description == sizeof device->description, "");
    memcpy(out.name, device->name, sizeof out.name);
    memcpy(out.description, device->description, sizeof out.description);
    return out;
}

void placement_free(placement *p)
{
    arena_free(&p->memory);
    *p = (placement){0};
}

static int steps_before(const plan *whole, int layer)
{
    int count = 0;
    while (count < whole->step_count && whole->steps[count].layer < layer)
        count++;
    return count;
}

/* The lookups at the start of a plan read their tables in the file, which a GPU cannot. */
static int steps_for_host(const placement_wish *wish)
{
    int count = 0;
    while (wish->device->device.is_gpu && wish->whole->steps[count].kind == STEP_LOOKUP)
        count++;
    return count;
}

static bool cut_before(const placement_wish *wish, int cut, placement *p, error *err)
{
    const plan *whole = wish->whole;
    const plan *front = plan_part(whole, 0, cut, &p->memory, err);
    const plan *back = front ? plan_part(whole, cut, whole->step_count, &p->memory, err) : NULL;
    p->stages[0] = (stage){.device = wish->host, .steps = front};
    p->stages[1] = (stage){.device = wish->device, .steps = back, .first_step = cut};
    p->stage_count = 2;
    return back != NULL;
}

/* Gives the device as many of `device_layers` as a cut allows. It never gets more, for they may not fit. */
static bool make_stages(const placement_wish *wish, int device_layers, placement *p, error *err)
{
    for (; device_layers > 0 && device_layers < wish->layers; device_layers--) {
        error why = {0};
        p->device_layers = device_layers;
        if (cut_before(wish, steps_before(wish->whole, wish->first_layer + wish->layers - device_layers), p, &why))
            return true;
        if (why.status == HEARTH_NO_MEMORY)
            return FAIL_NO_MEMORY(err);
    }
    p->device_layers = device_layers;
    if (device_layers && steps_for_host(wish))
        return cut_before(wish, steps_for_host(wish), p, err);
    p->stages[0] = (stage){.device = device_layers ? wish->device : wish->host, .steps = wish->whole};
    p->stage_count = 1;
    return true;
}

static backend *last_device(const placement *p)
{
    return p->stages[p->stage_count - 1].device;
}

static void set_limits(const placement_wish *wish, placement *p)
{
    int rows = wish->batch_rows ? wish->batch_rows : MAX(p->choice.batch_rows, last_device(p)->prompt_rows);
    rows = MAX(MIN(MAX(rows, wish->least_rows), p->context), wish->sequences);
    p->limits = (program_limits){
        .rows = rows,
        .wanted = wish->all_logits ? rows : MAX(MIN(wish->verified_rows, rows), wish->sequences),
        .sequences = wish->sequences,
    };
    state_size_pools(wish->whole, p->context, &p->limits);
    for (stage *part = p->stages; part < p->stages + p->stage_count; part++)
        part->limits = p->limits;
}

expert_sizes placement_tiered(const placement *p, bool gpu_only)
{
    expert_sizes sum = {0};
    for (const stage *part = p->stages; part < p->stages + p->stage_count; part++) {
        if (!part->limits.expert_tiers || (gpu_only && !part->device->device.is_gpu))
            continue;
        expert_sizes own = tiers_measure(part->steps);
        sum.layers += own.layers;
        sum.all_bytes += own.all_bytes;
        sum.slot_bytes += own.slot_bytes;
        sum.host_bytes += own.host_bytes;
        sum.least_host_bytes += own.least_host_bytes;
        sum.table_bytes += own.table_bytes;
    }
    return sum;
}

/* Two stages share the RAM above their least in proportion to what they lack. */
static void set_tiers(const placement_wish *wish, placement *p)
{
    const placement_choice *c = &p->choice;
    for (stage *part = p->stages; part < p->stages + p->stage_count; part++) {
        const device_info *device = &part->device->device;
        bool chosen = device->is_gpu ? c->gpu_tiers : c->cpu_tiers && strcmp(device->name, "CPU") == 0;
        part->limits.expert_tiers = chosen && tiers_measure(part->steps).layers;
        if (part->limits.expert_tiers && device->is_gpu) {
            part->limits.expert_bytes = MIN(c->gpu_bytes, tiers_measure(part->steps).slot_bytes);
            part->limits.lends_nothing = wish->experts->fixes_device;
        }
    }
    expert_sizes all = placement_tiered(p, false);
    size_t more_bytes = c->ram_bytes - MIN(c->ram_bytes, all.least_host_bytes);
    size_t lacking_bytes = all.host_bytes - MIN(all.host_bytes, all.least_host_bytes);
    for (stage *part = p->stages; part < p->stages + p->stage_count; part++) {
        if (!part->limits.expert_tiers)
            continue;
        expert_sizes own = tiers_measure(part->steps);
        size_t own_lack = own.host_bytes - MIN(own.host_bytes, own.least_host_bytes);
        double share = more_bytes >= lacking_bytes ? 1 : (double)more_bytes / (double)lacking_bytes;
        part->ram_bytes = own.least_host_bytes + (size_t)(share * (double)own_lack);
    }
}

/* Weights that are computed from the file, not mapped, stay in host memory even when a GPU has its own copy. */
static size_t computed_bytes(const plan *p)
{
    size_t total = 0;
    for (int i = 0; i < p->weight_count; i++)
        total += p->weights[i]->mapped ? 0 : weight_bytes(p->weights[i]);
    return total;
}

/* The same for routed experts alone. A tier cannot read these from the file, so the CPU too holds them besides. */
static size_t computed_expert_bytes(const plan *p)
{
    size_t total = 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int part = 0; s->kind == STEP_EXPERTS && part < EXPERT_PARTS; part++) {
            const weight *w = expert_part(&s->experts.routed, part);
            total += w->mapped ? 0 : weight_bytes(w);
        }
    return total;
}

size_t placement_input_bytes(const placement *p)
{
    size_t width = 0;
    for (int i = 0; i < p->whole->input_count; i++)
        width += (size_t)p->whole->inputs[i].width;
    return (size_t)p->limits.rows * width * sizeof(float);
}

/* Around a share: the runs that wait before and after it, and the logits that the last one keeps. */
static size_t packet_bytes(const placement *p)
{
    const plan *steps = p->whole;
    size_t in = 0, out = 0, kept = 0;
    for (int i = 0; i < steps->input_count; i++)
        in += (size_t)steps->inputs[i].width;
    for (int i = 0; i < steps->output_count; i++)
        *(steps->values[steps->outputs[i].id].wanted_only ? &kept : &out) += (size_t)steps->outputs[i].width;
    return (PACKETS_AT_HAND * MAX(in, out) * (size_t)p->limits.rows + 2 * kept * (size_t)p->limits.wanted) *
           sizeof(float);
}

static hearth_memory begin_use(const placement_wish *wish, const backend *b, int layers)
{
    hearth_memory use = {.device = placement_describe_device(&b->device), .layers = layers};
    if (wish->is_share)
        use.device.free_bytes = b->device.is_gpu ? wish->gpu_free_bytes : wish->host_free_bytes;
    return use;
}

static bool holds_tower(const placement_wish *wish)
{
    return wish->tower && wish->tower->device == wish->device;
}

/* Of several shares, the first counts what is on the host. */
static void count_tower(const placement_wish *wish, placement *p, hearth_memory *on_host)
{
    const memory_need *need = &wish->tower->need;
    size_t device_bytes = need->weight_bytes + need->cache_bytes + need->buffer_bytes;
    if (holds_tower(wish))
        p->uses[0].vision_bytes += device_bytes;
    if (!wish->first_layer)
        on_host->vision_bytes += need->host_bytes + (wish->tower->device == wish->host ? device_bytes : 0);
}

static bool count_memory(const placement_wish *wish, placement *p, error *err)
{
    if (p->device_layers || holds_tower(wish))
        p->uses[p->use_count++] = begin_use(wish, wish->device, p->device_layers);
    if (wish->host)
        p->uses[p->use_count++] = begin_use(wish, wish->host, wish->layers - p->device_layers);
    hearth_memory *on_host = &p->uses[p->use_count - 1];
    on_host->buffer_bytes = wish->other_host_bytes + wish->host_bytes_per_token * (size_t)p->context +
                            state_host_bytes(wish->whole, &p->limits) +
                            (wish->is_share ? packet_bytes(p) : placement_input_bytes(p));

    for (const stage *part = p->stages; part < p->stages + p->stage_count; part++) {
        memory_need need = {0};
        error why;
        if (!backend_accepts(part->device, part->steps, &why))
            return FAIL(err, why.status, "%s, which this model needs: run it on the CPU with -dev none", why.message);
        if (!part->device->measure(part->device, part->steps, &part->limits, &need, err))
            return false;
        hearth_memory *use = part->device == wish->device ? &p->uses[0] : on_host;
        use->weight_bytes += need.weight_bytes - part->limits.expert_bytes;
        use->expert_bytes += part->limits.expert_bytes;
        use->lent_bytes += need.lent_bytes;
        use->token_dispatches += need.token_dispatches;
        use->cache_bytes += need.cache_bytes;
        use->buffer_bytes += need.buffer_bytes;
        on_host->buffer_bytes += need.host_bytes;
        on_host->expert_bytes += part->ram_bytes;
        if (part->device->device.is_gpu)
            on_host->weight_bytes += computed_bytes(part->steps);
        else if (part->limits.expert_tiers)
            on_host->weight_bytes += computed_expert_bytes(part->steps);
    }
    on_host->buffer_bytes += placement_tiered(p, false).table_bytes;
    if (wish->tower)
        count_tower(wish, p, on_host);
    p->gpu_layers = wish->device->device.is_gpu ? p->device_layers : 0;
    p->streams_experts = 4 * p->uses[0].expert_bytes < 3 * placement_tiered(p, false).all_bytes;
    return true;
}

/* All but the draft model, and what is left. */
static bool lay_out(const placement_wish *wish, placement_choice choice, placement *p, error *err)
{
    p->whole = wish->whole;
    p->choice = choice;
    p->context = choice.context;
    if (!make_stages(wish, choice.device_layers, p, err))
        return false;
    set_limits(wish, p);
    set_tiers(wish, p);
    return count_memory(wish, p, err);
}

int placement_layers_asked(const placement_wish *wish)
{
    return wish->host && wish->device_layers ? MIN(MAX(wish->device_layers, 0), wish->layers) : wish->layers;
}

static uint64_t taken_bytes(const hearth_memory *use)
{
    return use->weight_bytes + use->expert_bytes + use->cache_bytes + use->buffer_bytes + use->draft_bytes +
           use->vision_bytes;
}

static bool count_draft(const placement_wish *wish, placement *p, error *err)
{
    placement draft = {0};
    bool counted = lay_out(wish, (placement_choice){placement_layers_asked(wish), p->context}, &draft, err);
    for (const hearth_memory *part = draft.uses; part < draft.uses + draft.use_count; part++)
        for (hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
            use->draft_bytes += strcmp(use->device.name, part->device.name) == 0 ? taken_bytes(part) : 0;
    placement_free(&draft);
    return counted;
}

/* What a GPU takes of the host's memory, the host lacks too. */
static void count_what_is_left(const placement_wish *wish, placement *p)
{
    for (hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
        use->left_bytes = (int64_t)use->device.free_bytes - (int64_t)taken_bytes(use);
    if (p->use_count == 2 && wish->device->device.shares_ram) {
        p->uses[1].left_bytes -= (int64_t)taken_bytes(&p->uses[0]);
        p->uses[0].left_bytes = MIN(p->uses[0].left_bytes, p->uses[1].left_bytes);
    }
}

bool placement_arrange(const placement_wish *wish, placement_choice choice, placement *p, error *err)
{
    placement_free(p);
    if (!lay_out(wish, choice, p, err) || (wish->draft && !count_draft(wish->draft, p, err)))
        return false;
    count_what_is_left(wish, p);
    return true;
}

static bool refuse(const placement *p, const hearth_memory *use, error *err)
{
    char experts[48] = "";
    if (use->expert_bytes)
        snprintf(experts, sizeof experts, "%.0f MiB of experts, ", (double)use->expert_bytes / MIB);
    char vision[96] = "";
    if (use->vision_bytes)
        snprintf(vision, sizeof vision, ", beside %.0f MiB for images (see --no-mmproj)",
                 (double)use->vision_bytes / MIB);
    const char *remedy = use->device.is_gpu ? "a lower -ngl, " : "";
    if (use->expert_bytes > (use->device.is_gpu ? 0 : placement_tiered(p, false).least_host_bytes))
        remedy = use->device.is_gpu ? "a lower --expert-l1-mib, " : "a lower --expert-l2-mib, ";
    return FAIL(err, HEARTH_NO_MEMORY,
                "%s is short of %.0f MiB: it has %.0f MiB free, for %.0f MiB of weights, %s%.0f MiB of cache "
                "(%d tokens) and %.0f MiB of buffers%s%s; use %sa shorter context or a smaller model",
                use->device.name, ceil((double)-use->left_bytes / MIB), (double)use->device.free_bytes / MIB,
                (double)use->weight_bytes / MIB, experts, (double)use->cache_bytes / MIB, p->context,
                (double)(use->buffer_bytes + use->draft_bytes) / MIB, use->draft_bytes ? " and the draft model" : "",
                vision, remedy);
}

bool placement_fits(const placement *p, error *err)
{
    for (const hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
        if (use->left_bytes < 0)
            return refuse(p, use, err);
    size_t least_bytes = placement_tiered(p, false).least_host_bytes;
    return !p->choice.ram_bytes || p->choice.ram_bytes >= least_bytes ||
           FAIL(err, HEARTH_NO_MEMORY, "the experts need at least %zu MiB of RAM, and --expert-l2-mib gives %zu",
                DIVIDE_UP(least_bytes, MIB), p->choice.ram_bytes / MIB);
}
