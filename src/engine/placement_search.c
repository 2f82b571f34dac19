/* The search for the best placement. Experts go into tiers before a layer leaves a GPU, and before a model is refused.
 * Until the last step they have only their least memory, or what was asked for; then they get what is left. */
#include "engine/placement.h"

#include "base/log.h"

enum {
    USEFUL_CONTEXT = 4096, /* layers leave the GPU before the context shrinks below this */
    CONTEXT_STEP = 256,
    MIB = 1 << 20,
    GPU_HEADROOM_BYTES = 512 * MIB, /* for the driver and the desktop, when the placement chooses */

    /* Parts of a device's free memory. */
    HOST_HEADROOM_DIVISOR = 4,   /* for other programs and for conversations */
    SHORT_HEADROOM_DIVISOR = 12, /* for each of the two, where experts would otherwise be read from the file */
    MARGIN_DIVISOR = 32,         /* the sums are good to 3 %, and a container kills at its limit */
    WIDE_BATCH_DIVISOR = 16,     /* for the buffers of wider batches */

    MOST_WIDENING = 4,    /* times the device's best batch */
    GPU_WIDE_ROWS = 4096, /* or these, on a GPU: with fewer, an H100 waits for its link */
    LENT_CACHE_COST = 1,  /* a longer context leaves experts this many times its cache, if they can borrow it */
    KEPT_CACHE_COST = 7,  /* and if they cannot */
};

static const int64_t MOST_SHORT_HEADROOM_BYTES = (int64_t)8 << 30;

typedef enum fit { FIT_NO, FIT_TIGHT, FIT_ROOMY } fit;

typedef struct search {
    const placement_wish *wish;
    expert_wish experts;
    placement *p; /* the latest try */
    error *err;
} search;

static bool try_choice(search *s, placement_choice choice)
{
    return placement_arrange(s->wish, choice, s->p, s->err);
}

static bool try_size(search *s, int device_layers, int context)
{
    placement_choice choice = s->p->choice;
    choice.device_layers = device_layers;
    choice.context = context;
    return try_choice(s, choice);
}

static hearth_memory *host_use(const search *s)
{
    return &s->p->uses[s->p->use_count - 1];
}

/* ---- How well it fits ---- */

static int64_t headroom_bytes(const hearth_device *device)
{
    return (int64_t)(device->is_gpu ? MIN(device->free_bytes / 8, GPU_HEADROOM_BYTES)
                                    : device->free_bytes / HOST_HEADROOM_DIVISOR);
}

static int64_t short_headroom_bytes(const search *s)
{
    int64_t free_bytes = (int64_t)host_use(s)->device.free_bytes, asked_mib = s->experts.conversation_mib;
    int64_t each = MIN(free_bytes / SHORT_HEADROOM_DIVISOR, MOST_SHORT_HEADROOM_BYTES);
    return each + (asked_mib ? MIN(MAX(asked_mib, 0) * MIB, free_bytes / 2) : each);
}

/* What is to be left on a device: its headroom, and with an open budget the experts' share. */
static int64_t roomy_bytes(const search *s, const hearth_memory *use)
{
    expert_sizes tiered = placement_tiered(s->p, use->device.is_gpu);
    if (!tiered.layers)
        return headroom_bytes(&use->device);
    uint64_t share = use->cache_bytes * (use->lent_bytes ? LENT_CACHE_COST : KEPT_CACHE_COST);
    if (use->device.is_gpu)
        return headroom_bytes(&use->device) + (s->experts.fixes_device ? 0 : (int64_t)MIN(share, tiered.slot_bytes));
    if (!use->layers && !s->wish->device->device.shares_ram)
        return 0; /* the context takes next to nothing here */
    return short_headroom_bytes(s) + (s->experts.host_bytes ? 0 : (int64_t)MIN(share, tiered.host_bytes));
}

/* How well the first `use_count` devices hold their share. */
static fit judge(const search *s, int use_count)
{
    fit worst = FIT_ROOMY;
    for (const hearth_memory *use = s->p->uses; use < s->p->uses + use_count; use++) {
        if (use->left_bytes < 0)
            return FIT_NO;
        if (use->left_bytes < roomy_bytes(s, use))
            worst = FIT_TIGHT;
    }
    return worst;
}

/* ---- Layers and tiers ---- */

static bool choose_gpu_tiers(search *s)
{
    placement_choice choice = s->p->choice;
    choice.gpu_tiers =
        s->wish->experts && s->p->uses[0].device.is_gpu && (s->experts.fixes_device || judge(s, 1) == FIT_NO);
    return !choice.gpu_tiers || try_choice(s, choice);
}

/* From all layers, goes to the most with which the device has room. */
static bool fit_layers(search *s)
{
    if (judge(s, 1) >= FIT_TIGHT)
        return true;
    int fitting = 0, too_many = s->wish->layers, context = s->p->context;
    while (too_many - fitting > 1) {
        int layers = (fitting + too_many) / 2;
        if (!try_size(s, layers, context))
            return false;
        if (!s->p->device_layers || s->p->uses[0].left_bytes >= headroom_bytes(&s->p->uses[0].device))
            fitting = layers;
        else
            too_many = layers;
    }
    return try_size(s, fitting, context);
}

static bool choose_cpu_tiers_and_asked_budgets(search *s)
{
    if (!s->wish->experts)
        return true;
    const hearth_memory *host = host_use(s);
    placement_choice choice = s->p->choice;
    choice.cpu_tiers = s->experts.host_bytes || host->left_bytes < (int64_t)host->device.free_bytes / MARGIN_DIVISOR;
    choice.gpu_bytes = s->experts.device_bytes;
    choice.ram_bytes = s->experts.host_bytes;
    return try_choice(s, choice);
}

/* ---- The batch and the context ---- */

/* Each batch of a prompt moves all absent experts, so with tiers a wider one is faster. */
static bool widen_batch(search *s)
{
    if (s->wish->batch_rows || !placement_tiered(s->p, false).layers)
        return true;
    placement_choice before = s->p->choice, wider = before;
    const backend *device = s->p->stages[s->p->stage_count - 1].device;
    int best_rows = device->prompt_rows;
    int most_rows = MAX(MOST_WIDENING * best_rows, device->device.is_gpu ? GPU_WIDE_ROWS : 0);
    uint64_t narrow_bytes = s->p->uses[0].buffer_bytes;
    for (wider.batch_rows = most_rows; wider.batch_rows > best_rows; wider.batch_rows /= 2) {
        if (!s->wish->context)
            wider.context = MAX(before.context, MIN(wider.batch_rows, s->wish->trained_context));
        if (!try_choice(s, wider)) /* a device may refuse so many rows; any other failure recurs below */
            continue;
        const hearth_memory *use = &s->p->uses[0];
        if (use->buffer_bytes <= narrow_bytes + use->device.free_bytes / WIDE_BATCH_DIVISOR &&
            judge(s, s->p->use_count) != FIT_NO && use->left_bytes >= headroom_bytes(&use->device)) {
            before.batch_rows = wider.batch_rows;
            break;
        }
    }
    return try_choice(s, before);
}

/* Goes to the longest context that fits as well as `aim`, or else keeps the one that it has. */
static bool grow_context(search *s, int longest, fit aim)
{
    int layers = s->p->device_layers, best = s->p->context;
    int fitting = best / CONTEXT_STEP, too_long = DIVIDE_UP(longest, CONTEXT_STEP) + 1;
    for (int steps = too_long - 1; too_long - fitting > 1; steps = (fitting + too_long) / 2) {
        if (!try_size(s, layers, MIN(steps * CONTEXT_STEP, longest)))
            return false;
        if (judge(s, s->p->use_count) >= aim) {
            fitting = steps;
            best = s->p->context;
        } else {
            too_long = steps;
        }
    }
    return s->p->context == best || try_size(s, layers, best);
}

static bool fit_context(search *s)
{
    if (judge(s, s->p->use_count) != FIT_NO)
        return grow_context(s, s->wish->trained_context, FIT_ROOMY);
    int too_long = s->p->context;
    return try_size(s, s->p->device_layers, MIN(too_long, CONTEXT_STEP)) && grow_context(s, too_long, FIT_TIGHT);
}

/* ---- What is left goes to the experts ---- */

static bool fill_gpu(search *s)
{
    if (s->experts.fixes_device || !placement_tiered(s->p, true).layers)
        return true;
    int64_t room = s->p->uses[0].left_bytes - headroom_bytes(&s->p->uses[0].device);
    if (s->wish->device->device.shares_ram)
        room = MIN(room, host_use(s)->left_bytes - short_headroom_bytes(s));
    if (s->wish->device->most_expert_bytes)
        room = MIN(room, (int64_t)s->wish->device->most_expert_bytes);
    placement_choice choice = s->p->choice;
    choice.gpu_bytes = (size_t)MAX(room, 0);
    return try_choice(s, choice);
}

/* Experts that the GPU holds get a second copy in RAM only while the host keeps all of its headroom. */
static bool fill_ram(search *s)
{
    expert_sizes tiered = placement_tiered(s->p, false);
    if (s->experts.host_bytes || !tiered.layers)
        return true;
    const hearth_memory *host = host_use(s);
    int64_t left = host->left_bytes + (int64_t)host->expert_bytes;
    int64_t on_gpu = s->p->uses[0].device.is_gpu ? (int64_t)s->p->uses[0].expert_bytes : 0;
    int64_t needed = (int64_t)(tiered.host_bytes + tiered.least_host_bytes) - on_gpu;
    int64_t tight = left - short_headroom_bytes(s), roomy = MIN(left - headroom_bytes(&host->device), tight);
    placement_choice choice = s->p->choice;
    choice.ram_bytes = (size_t)MAX(MAX(roomy, MIN(needed, tight)), (int64_t)tiered.least_host_bytes);
    return try_choice(s, choice);
}

static bool is_short(const placement *p)
{
    for (const hearth_memory *use = p->uses; use < p->uses + p->use_count; use++)
        if (use->left_bytes < 0)
            return true;
    return false;
}

void placement_report_context(const placement_wish *wish, const placement *p)
{
    if (!is_short(p) && !wish->context && p->context < wish->trained_context)
        log_line(LOG_NOTICE, "the context is %d tokens of the model's %d, to fit in memory; -c sets it", p->context,
                 wish->trained_context);
}

void placement_report(const placement_wish *wish, const placement *p)
{
    const char *name = wish->device->device.name;
    int layers_asked = placement_layers_asked(wish);
    if (is_short(p))
        return;
    if (!layers_asked)
        log_line(LOG_NOTICE, "-ngl 0 leaves %s unused: every layer runs on the CPU", name);
    else if (p->device_layers < layers_asked && wish->device_layers)
        log_line(LOG_NOTICE, "%s gets %d layers, not %d: layers that share a cache stay together", name,
                 p->device_layers, layers_asked);
    else if (p->device_layers < layers_asked)
        log_line(LOG_NOTICE, "%s has room for %d of %d layers; the others run on the CPU, which is slower", name,
                 p->device_layers, wish->layers);
    placement_report_context(wish, p);
}

int placement_least_context(const placement_wish *wish)
{
    return wish->context ? wish->context : MIN(wish->trained_context, USEFUL_CONTEXT);
}

bool placement_is_content(const placement_wish *wish, const placement *p)
{
    bool has_lost_experts = p->choice.gpu_tiers && !wish->experts->fixes_device;
    return !is_short(p) && !has_lost_experts && p->context >= placement_least_context(wish) &&
           (wish->device_layers || p->device_layers == wish->layers);
}

bool placement_choose(const placement_wish *wish, placement *chosen, error *err)
{
    search s = {wish, wish->experts ? *wish->experts : (expert_wish){0}, chosen, err};
    int context = placement_least_context(wish);
    bool may_offload = wish->host && !wish->device_layers && wish->device->device.is_gpu;
    if (!try_size(&s, placement_layers_asked(wish), context) || !choose_gpu_tiers(&s) ||
        (may_offload && !fit_layers(&s)) || !choose_cpu_tiers_and_asked_budgets(&s) || !widen_batch(&s) ||
        (!wish->context && !fit_context(&s)) || !fill_gpu(&s) || !fill_ram(&s))
        return false;
    if (!wish->quiet)
        placement_report(wish, chosen);
    return true;
}
