#include "engine/placement.h"

#include "base/log.h"
#include "state/state.h"

#include <math.h>
#include <string.h>

enum {
    USEFUL_CONTEXT = 4096, /* layers leave the GPU before the context shrinks below this */
    CONTEXT_STEP = 256,
    MIB = 1 << 20,
    GPU_HEADROOM_BYTES = 512 * MIB, /* for the driver and the desktop, when the placement chooses */
};

typedef enum fit { FIT_NO, FIT_TIGHT, FIT_ROOMY } fit;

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

static bool cut_before(const placement_wish *wish, int layer, placement *p, error *err)
{
    const plan *whole = wish->whole;
    int cut = 0;
    while (cut < whole->step_count && whole->steps[cut].layer < layer)
        cut++;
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
        if (cut_before(wish, wish->layers - device_layers, p, &why))
            return true;
        if (why.status == HEARTH_NO_MEMORY)
            return FAIL_NO_MEMORY(err);
    }
    p->device_layers = device_layers;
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
    int rows = wish->batch_rows ? wish->batch_rows : last_device(p)->prompt_rows;
    rows = MAX(MIN(rows, p->context), wish->sequences);
    p->limits = (program_limits){
        .rows = rows,
        .wanted = wish->all_logits ? rows : MAX(MIN(wish->verified_rows, rows), wish->sequences),
        .sequences = wish->sequences,
    };
    state_size_pools(wish->whole, p->context, &p->limits);
}

/* Weights that are computed from the file, not mapped, stay in host memory even when a GPU has its own copy. */
static size_t computed_bytes(const plan *p)
{
    size_t total = 0;
    for (int i = 0; i < p->weight_count; i++)
        total += p->weights[i]->mapped ? 0 : weight_bytes(p->weights[i]);
    return total;
}

size_t placement_input_bytes(const placement *p)
{
    return (size_t)p->limits.rows * (size_t)p->whole->inputs[0].width * sizeof(float);
}

static bool count_memory(const placement_wish *wish, placement *p, error *err)
{
    if (p->device_layers)
        p->uses[p->use_count++] =
            (hearth_memory){.device = placement_describe_device(&wish->device->device), .layers = p->device_layers};
    if (wish->host)
        p->uses[p->use_count++] = (hearth_memory){.device = placement_describe_device(&wish->host->device),
                                                  .layers = wish->layers - p->device_layers};
    hearth_memory *on_host = &p->uses[p->use_count - 1];
    on_host->buffer_bytes = wish->other_host_bytes + wish->host_bytes_per_token * (size_t)p->context +
                            state_host_bytes(wish->whole, &p->limits) + placement_input_bytes(p);

    for (const stage *part = p->stages; part < p->stages + p->stage_count; part++) {
        memory_need need = {0};
        if (!part->device->measure(part->device, part->steps, &p->limits, &need, err))
            return false;
        hearth_memory *use = part->device == wish->device ? &p->uses[0] : on_host;
        use->weight_bytes += need.weight_bytes;
        use->cache_bytes += need.cache_bytes;
        use->buffer_bytes += need.buffer_bytes;
        on_host->buffer_bytes += need.host_bytes;
        on_host->weight_bytes += part->device->device.is_gpu ? computed_bytes(part->steps) : 0;
    }
    return true;
}

/* All but the draft model, and what is left. */
static bool lay_out(const placement_wish *wish, int device_layers, int context, placement *p, error *err)
{
    p->whole = wish->whole;
    p->context = context;
    if (!make_stages(wish, device_layers, p, err))
        return false;
    set_limits(wish, p);
    return count_memory(wish, p, err);
}

static int layers_asked_for(const placement_wish *wish)
{
    return wish->host && wish->device_layers ? MIN(MAX(wish->device_layers, 0), wish->layers) : wish->layers;
}

static uint64_t taken_bytes(const hearth_memory *use)
{
    return use->weight_bytes + use->cache_bytes + use->buffer_bytes + use->draft_bytes;
}

static bool count_draft(const placement_wish *wish, placement *p, error *err)
{
    placement draft = {0};
    bool counted = lay_out(wish, layers_asked_for(wish), p->context, &draft, err);
    for (const hearth_memory *part = draft.uses; part < draft.uses + draft.use_count; part++)
        for (hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
            use->draft_bytes += strcmp(use->device.name, part->device.name) == 0 ? taken_bytes(part) : 0;
    placement_free(&draft);
    return counted;
}

/* The host keeps a quarter of its free memory for other programs. */
static int64_t headroom_bytes(const hearth_device *device)
{
    return (int64_t)(device->is_gpu ? MIN(device->free_bytes / 8, GPU_HEADROOM_BYTES) : device->free_bytes / 4);
}

/* How well the first `use_count` devices hold their share. */
static fit judge(const placement *p, int use_count)
{
    fit worst = FIT_ROOMY;
    for (const hearth_memory *use = p->uses; use < p->uses + use_count; use++) {
        if (use->left_bytes < 0)
            return FIT_NO;
        if (use->left_bytes < headroom_bytes(&use->device))
            worst = FIT_TIGHT;
    }
    return worst;
}

/* Replaces `p`. */
static bool arrange(const placement_wish *wish, int device_layers, int context, placement *p, error *err)
{
    placement_free(p);
    if (!lay_out(wish, device_layers, context, p, err) || (wish->draft && !count_draft(wish->draft, p, err)))
        return false;
    for (hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
        use->left_bytes = (int64_t)use->device.free_bytes - (int64_t)taken_bytes(use);
    return true;
}

/* Leaves in `p` the most layers with which the device has room, at this context. */
static bool fit_layers(const placement_wish *wish, int context, placement *p, error *err)
{
    if (!arrange(wish, wish->layers, context, p, err))
        return false;
    if (judge(p, 1) >= FIT_TIGHT)
        return true;
    int fitting = 0, too_many = wish->layers;
    while (too_many - fitting > 1) {
        int layers = (fitting + too_many) / 2;
        if (!arrange(wish, layers, context, p, err))
            return false;
        if (!p->device_layers || judge(p, 1) == FIT_ROOMY)
            fitting = layers;
        else
            too_many = layers;
    }
    return arrange(wish, fitting, context, p, err);
}

/* Leaves in `p` the longest context that fits as well as `aim`, or else the one that it has. */
static bool grow_context(const placement_wish *wish, int longest, fit aim, placement *p, error *err)
{
    int layers = p->device_layers, best = p->context;
    int fitting = best / CONTEXT_STEP, too_long = DIVIDE_UP(longest, CONTEXT_STEP) + 1;
    for (int steps = too_long - 1; too_long - fitting > 1; steps = (fitting + too_long) / 2) {
        if (!arrange(wish, layers, MIN(steps * CONTEXT_STEP, longest), p, err))
            return false;
        if (judge(p, p->use_count) >= aim) {
            fitting = steps;
            best = p->context;
        } else {
            too_long = steps;
        }
    }
    return p->context == best || arrange(wish, layers, best, p, err);
}

static bool fit_context(const placement_wish *wish, placement *p, error *err)
{
    if (judge(p, p->use_count) != FIT_NO)
        return grow_context(wish, wish->trained_context, FIT_ROOMY, p, err);
    int too_long = p->context;
    return arrange(wish, p->device_layers, MIN(too_long, CONTEXT_STEP), p, err) &&
           grow_context(wish, too_long, FIT_TIGHT, p, err);
}

static void report(const placement_wish *wish, int layers_asked, const placement *p)
{
    const char *name = wish->device->device.name;
    if (judge(p, p->use_count) == FIT_NO)
        return;
    if (!layers_asked)
        log_line(LOG_NOTICE, "-ngl 0 leaves %s unused: every layer runs on the CPU", name);
    else if (p->device_layers < layers_asked && wish->device_layers)
        log_line(LOG_NOTICE, "%s gets %d layers, not %d: layers that share a cache stay together", name,
                 p->device_layers, layers_asked);
    else if (p->device_layers < layers_asked)
        log_line(LOG_NOTICE, "%s has room for %d of %d layers; the others run on the CPU, which is slower", name,
                 p->device_layers, wish->layers);
    if (!wish->context && p->context < wish->trained_context)
        log_line(LOG_NOTICE, "the context is %d tokens of the model's %d, to fit in memory; -c sets it", p->context,
                 wish->trained_context);
}

bool placement_choose(const placement_wish *wish, placement *chosen, error *err)
{
    int context = wish->context ? wish->context : MIN(wish->trained_context, USEFUL_CONTEXT);
    int layers = layers_asked_for(wish);
    bool may_offload = wish->host && !wish->device_layers && wish->device->device.is_gpu;
    if (may_offload ? !fit_layers(wish, context, chosen, err) : !arrange(wish, layers, context, chosen, err))
        return false;
    if (!wish->context && !fit_context(wish, chosen, err))
        return false;
    if (!wish->quiet)
        report(wish, layers, chosen);
    return true;
}

bool placement_fits(const placement *p, error *err)
{
    for (const hearth_memory *use = p->uses; use < p->uses + p->use_count; use++) {
        if (use->left_bytes < 0)
            return FAIL(err, HEARTH_NO_MEMORY,
                        "%s is short of %.0f MiB: it has %.0f MiB free, for %.0f MiB of weights, %.0f MiB of cache "
                        "(%d tokens) and %.0f MiB of buffers%s; use %sa shorter context or a smaller model",
                        use->device.name, ceil((double)-use->left_bytes / MIB), (double)use->device.free_bytes / MIB,
                        (double)use->weight_bytes / MIB, (double)use->cache_bytes / MIB, p->context,
                        (double)(use->buffer_bytes + use->draft_bytes) / MIB,
                        use->draft_bytes ? " and the draft model" : "", use->device.is_gpu ? "a lower -ngl, " : "");
    }
    return true;
}
