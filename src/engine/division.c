#include "engine/division.h"

#include "base/log.h"
#include "engine/packet.h"
#include "state/state.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    LEAST_HOST_CLAIM_BYTES = 512 * MIB, /* what a share is taken to need of its machine's memory, beside weights */
    USUAL_ROWS = 512,
    LEAST_ROOM_DIVISOR = 16,
};

static const double GPU_FILL = 0.9;   /* of a GPU's room, before devices that are none get more than their least */
static const double ROOMY_FILL = 0.5; /* of each device's room, up to which the cuts even out work and not memory */

/* ---- What the ranks tell one another ---- */

typedef struct greeting {
    fingerprint file, plan;
    uint64_t host_free_bytes;
    int device_count;
    device_info devices[MAX_OWN_SHARES];
} greeting;

typedef struct proposal {
    int context, batch_rows;
} proposal;

typedef struct stage_account {
    device_info device;
    int first_step, end_step, lane, exact_rows;
} stage_account;

typedef struct account {
    int stage_count, use_count, gpu_layers;
    bool streams_experts;
    stage_account stages[2 * MAX_OWN_SHARES];
    hearth_memory uses[MAX_USES];
} account;

/* ---- The division ---- */

typedef struct share {
    int rank, index; /* of its device, in that rank's list */
    const device_info *device;
    double proportion;
    double room_bytes; /* of its device, after what other shares have of that */
    double capacity;   /* the bytes that it could hold, as the cuts count them */
    cut_point first, end;

    /* On its own rank. */
    placement_wish wish;
    expert_wish experts;
    placement *where;
} share;

/* Stands for another rank's device. It can only be described and measured. */
typedef struct remote_device {
    backend base;
    cluster *ranks;
    int first_step;
} remote_device;

struct division {
    cluster *ranks;
    division_wish wish;
    arena memory;
    greeting *greetings; /* by rank */
    account *accounts;   /* likewise */
    cut_point *cuts;
    int cut_count, count;
    share shares[MAX_SHARES];
    share *own, *own_end;
};

static bool agree(division *d, bool ok, const error *why, const void *own, size_t byte_count, void *all, error *err)
{
    return cluster_share(d->ranks, ok ? NULL : why, own, byte_count, all, err);
}

static bool is_same_machine(const division *d, int rank, int other)
{
    return strcmp(cluster_machine(d->ranks, rank), cluster_machine(d->ranks, other)) == 0;
}

static bool has_same_memory(const division *d, const share *a, const share *b)
{
    const device_info *x = a->device, *y = b->device;
    if (!is_same_machine(d, a->rank, b->rank) || x->is_gpu != y->is_gpu)
        return false;
    if (x->pci && y->pci)
        return x->pci == y->pci;
    return !x->is_gpu || (x->luid && x->luid == y->luid) || strcmp(x->name, y->name) == 0;
}

static bool check_greetings(const division *d, error *err)
{
    for (int rank = 1; rank < cluster_size(d->ranks); rank++) {
        const greeting *first = d->greetings, *other = first + rank;
        if (!fingerprint_equal(other->file, first->file))
            return FAIL(err, HEARTH_INVALID, "rank %d on %s has another model than rank 0: its keys or tensors differ",
                        rank, cluster_machine(d->ranks, rank));
        if (!fingerprint_equal(other->plan, first->plan))
            return FAIL(err, HEARTH_INVALID,
                        "rank %d on %s would run the model differently: give all ranks the same cache types, adapters "
                        "and overrides",
                        rank, cluster_machine(d->ranks, rank));
    }
    return true;
}

static bool list_shares(division *d, error *err)
{
    const proportions *asked = &d->wish.asked;
    int devices = 0;
    for (int rank = 0; rank < cluster_size(d->ranks); rank++) {
        int before = d->count;
        for (int i = 0; i < d->greetings[rank].device_count; i++, devices++) {
            double proportion = devices < asked->count ? asked->each[devices] : 0;
            if (asked->count && proportion == 0)
                continue;
            if (d->count == MAX_SHARES)
                return FAIL(err, HEARTH_UNSUPPORTED, "a model runs on %d devices at most", MAX_SHARES);
            d->shares[d->count++] = (share){rank, i, &d->greetings[rank].devices[i], proportion};
        }
        if (d->count == before && d->ranks)
            return FAIL(err, HEARTH_INVALID, "-ts gives no layers to rank %d on %s; it needs a number for each device",
                        rank, cluster_machine(d->ranks, rank));
        if (d->count == before)
            return FAIL(err, HEARTH_INVALID, "-ts gives no layers to any of the %d devices", devices);
        if (rank == cluster_rank(d->ranks))
            d->own = d->shares + before, d->own_end = d->shares + d->count;
    }
    if (asked->count > devices && !cluster_rank(d->ranks))
        log_line(LOG_NOTICE, "-ts has %d numbers for %d devices: the others have no effect", asked->count, devices);
    return true;
}

/* Those that share a memory looked at it at different times, so the first one's figure counts for all. */
static void measure_rooms(division *d)
{
    for (share *s = d->shares; s < d->shares + d->count; s++) {
        const share *first = s;
        int users = 1;
        for (const share *other = d->shares; other < d->shares + d->count; other++) {
            bool shares_it = other != s && has_same_memory(d, s, other);
            users += shares_it;
            first = shares_it ? MIN(first, other) : first;
        }
        s->capacity = s->room_bytes = MAX((double)first->device->free_bytes / users, MIB);
    }
}

/* GPUs are much faster, so beside them the others get only what they cannot hold. */
static void size_by_memory(const division *d, double *sizes)
{
    double rooms[2] = {0}, total = d->cuts[d->cut_count - 1].bytes, least = 0;
    for (const share *s = d->shares; s < d->shares + d->count; s++) {
        rooms[s->device->is_gpu] += s->capacity;
        least += s->device->is_gpu ? 0 : total / MAX(d->cut_count - 1, d->count);
    }
    double on_gpus = MIN(GPU_FILL * rooms[true], total - least);
    for (int i = 0; i < d->count; i++) {
        bool is_gpu = d->shares[i].device->is_gpu;
        sizes[i] = MAX((is_gpu ? on_gpus : total - on_gpus) * d->shares[i].capacity / rooms[is_gpu], 1);
    }
}

static double bytes_of(const share *s)
{
    return s->end.bytes - s->first.bytes;
}

static bool cut_by(division *d, const double *sizes, split_measure by, error *err)
{
    int chosen[MAX_SHARES + 1];
    if (!split_choose(d->cuts, d->cut_count, sizes, d->count, by, chosen, err))
        return false;
    for (int i = 0; i < d->count; i++) {
        d->shares[i].first = d->cuts[chosen[i]];
        d->shares[i].end = d->cuts[chosen[i + 1]];
    }
    return true;
}

static bool is_roomy(const division *d)
{
    for (const share *s = d->shares; s < d->shares + d->count; s++)
        if (bytes_of(s) > ROOMY_FILL * s->capacity)
            return false;
    return true;
}

static bool choose_cuts(division *d, error *err)
{
    double sizes[MAX_SHARES];
    if (d->wish.asked.count) {
        for (int i = 0; i < d->count; i++)
            sizes[i] = d->shares[i].proportion;
        return cut_by(d, sizes, SPLIT_LAYERS, err);
    }
    size_by_memory(d, sizes);
    return cut_by(d, sizes, SPLIT_WORK, err) && (is_roomy(d) || cut_by(d, sizes, SPLIT_BYTES, err));
}

/* ---- Each share's wish ---- */

static double host_claim(const share *s)
{
    return LEAST_HOST_CLAIM_BYTES + MAX(bytes_of(s) - (s->device->is_gpu ? s->room_bytes : 0), 0);
}

/* A share's part of the claims of its machine, or of its rank. */
static double host_part(const division *d, const share *s, bool of_rank)
{
    double all = 0;
    for (const share *other = d->shares; other < d->shares + d->count; other++)
        all += (of_rank ? other->rank == s->rank : is_same_machine(d, other->rank, s->rank)) ? host_claim(other) : 0;
    return host_claim(s) / all;
}

/* Of -ngl, each share has its part. */
static int layers_on_device(const placement_wish *model, const share *s)
{
    int64_t asked = MIN(model->device_layers, model->layers);
    int own = (int)(asked * s->end.layer / model->layers - asked * s->first.layer / model->layers);
    return asked <= 0 ? (int)asked : own ? own : -1;
}

/* The one that counts the draft model: on its device, if a share is. */
static const share *drafting_share(const division *d)
{
    const placement_wish *draft = d->wish.model.draft;
    for (const share *s = d->own; draft && s < d->own_end; s++)
        if (strcmp(s->device->name, draft->device->device.name) == 0)
            return s;
    return d->own;
}

static void wish_for_experts(const division *d, share *s)
{
    const placement_wish *model = &d->wish.model;
    double part = host_part(d, s, true);
    s->experts = *model->experts;
    s->experts.host_bytes = (size_t)(part * (double)s->experts.host_bytes);
    if (s->experts.is_for_all_layers)
        s->experts.device_bytes = s->experts.device_bytes / (size_t)model->layers * (size_t)s->wish.layers;
    if (s->rank || s->experts.conversation_mib > 0)
        s->experts.conversation_mib = s->rank ? -1 : (int)(part * s->experts.conversation_mib) + 1;
    s->wish.experts = &s->experts;
}

static bool make_wishes(division *d, error *err)
{
    const placement_wish *model = &d->wish.model;
    for (share *s = d->own; s < d->own_end; s++) {
        placement_wish *w = &s->wish;
        *w = *model;
        w->device = d->wish.devices[s->index];
        w->first_layer = s->first.layer;
        w->layers = s->end.layer - s->first.layer;
        w->device_layers = layers_on_device(model, s);
        if (strcmp(s->device->name, "CPU") == 0 || (!s->device->is_gpu && !model->device_layers))
            w->host = NULL;
        w->draft = s == drafting_share(d) ? model->draft : NULL;
        if (s != d->own)
            w->other_host_bytes = w->host_bytes_per_token = 0;
        w->host_free_bytes = (size_t)(host_part(d, s, false) * (double)d->greetings[s->rank].host_free_bytes) + 1;
        w->gpu_free_bytes = (size_t)s->room_bytes;
        w->is_share = w->quiet = true;
        if (model->experts)
            wish_for_experts(d, s);
        if (!(s->where || (s->where = arena_alloc(&d->memory, 1, sizeof *s->where))))
            return FAIL_NO_MEMORY(err);
        if (!(w->whole = plan_part(model->whole, s->first.step, s->end.step, &d->memory, err)))
            return false;
    }
    return true;
}

/* ---- The steps that the ranks take together ---- */

static bool greet(division *d, const error *failure, error *err)
{
    const division_wish *wish = &d->wish;
    greeting own = {wish->file, wish->plan, .device_count = wish->device_count};
    for (int i = 0; i < wish->device_count; i++) {
        own.devices[i] = wish->devices[i]->device;
        own.host_free_bytes = own.devices[i].is_gpu ? own.host_free_bytes : own.devices[i].free_bytes;
    }
    if (wish->model.host)
        own.host_free_bytes = wish->model.host->device.free_bytes;
    return cluster_share(d->ranks, failure, &own, sizeof own, d->greetings, err);
}

static bool cut_at_first(division *d, error *err)
{
    const placement_wish *model = &d->wish.model;
    program_limits limits = {.rows = USUAL_ROWS, .sequences = model->sequences};
    state_size_pools(model->whole, placement_least_context(model), &limits);
    if (!check_greetings(d, err) || !list_shares(d, err) ||
        !(d->cut_count = split_list_cuts(model->whole, model->layers, &limits, &d->memory, &d->cuts, err)))
        return false;
    measure_rooms(d);
    return choose_cuts(d, err) && make_wishes(d, err);
}

/* The first share's embeddings, which stay the same size wherever it ends. A GPU leaves them on the host. */
static double table_bytes(const share *s)
{
    const plan *p = s->wish.whole;
    double total = 0;
    for (int i = 0; !s->device->is_gpu && !s->first.step && i < p->step_count; i++)
        total += p->steps[i].kind == STEP_EMBED ? (double)weight_bytes(p->steps[i].embed.table) : 0;
    return total;
}

static bool measure_capacities(division *d, double *capacities, error *err)
{
    for (share *s = d->own; s < d->own_end; s++) {
        placement_choice choice = {s->wish.layers, placement_least_context(&s->wish)};
        if (!placement_arrange(&s->wish, choice, s->where, err))
            return false;
        const hearth_memory *use = &s->where->uses[0];
        double held_bytes = MAX((double)(use->weight_bytes + use->cache_bytes) - table_bytes(s), bytes_of(s) / 2 + 1);
        double room_bytes =
            s->room_bytes - (double)(use->buffer_bytes + use->draft_bytes + use->vision_bytes) - table_bytes(s);
        capacities[s - d->own] = MAX(room_bytes, s->room_bytes / LEAST_ROOM_DIVISOR) * MAX(bytes_of(s), 1) / held_bytes;
    }
    return true;
}

/* Only a share's own backend can say what its layers take, and what its buffers and a draft model take besides. */
static bool cut_by_measure(division *d, error *err)
{
    error why;
    double own[MAX_OWN_SHARES] = {0}, all[MAX_RANKS][MAX_OWN_SHARES];
    bool ok = cut_at_first(d, &why) && measure_capacities(d, own, &why);
    if (!agree(d, ok, &why, own, sizeof own, all, err))
        return false;
    for (int i = 0, index = 0; i < d->count; i++) {
        index = i && d->shares[i - 1].rank == d->shares[i].rank ? index + 1 : 0;
        d->shares[i].capacity = all[d->shares[i].rank][index];
    }
    return true;
}

static bool choose_placements(division *d, proposal *least, error *err)
{
    for (share *s = d->own; s < d->own_end; s++) {
        if (!placement_choose(&s->wish, s->where, err))
            return false;
        least->context = MIN(least->context, s->where->context);
        least->batch_rows = MIN(least->batch_rows, s->where->limits.rows);
    }
    return true;
}

/* All shares get the shortest context and the narrowest batch that any would choose. */
static bool settle_limits(division *d, error *err)
{
    error why;
    proposal least = {INT32_MAX, INT32_MAX}, all[MAX_RANKS];
    bool ok = choose_cuts(d, &why) && make_wishes(d, &why) && choose_placements(d, &least, &why);
    if (!agree(d, ok, &why, &least, sizeof least, all, err))
        return false;
    for (int rank = 0; rank < cluster_size(d->ranks); rank++)
        least = (proposal){MIN(least.context, all[rank].context), MIN(least.batch_rows, all[rank].batch_rows)};
    for (share *s = d->own; s < d->own_end; s++) {
        s->wish.context = least.context;
        s->wish.batch_rows = least.batch_rows;
        s->wish.quiet = d->wish.model.quiet;
    }
    return true;
}

/* ---- One placement of them all ---- */

static void add_use(hearth_memory *sum, const hearth_memory *more)
{
    uint64_t free_bytes = sum->device.free_bytes + more->device.free_bytes;
    sum->device = more->device;
    sum->device.free_bytes = free_bytes;
    sum->layers += more->layers;
    sum->weight_bytes += more->weight_bytes;
    sum->cache_bytes += more->cache_bytes;
    sum->buffer_bytes += more->buffer_bytes;
    sum->draft_bytes += more->draft_bytes;
    sum->vision_bytes += more->vision_bytes;
    sum->left_bytes += more->left_bytes;
    sum->expert_bytes += more->expert_bytes;
}

static void join_own(const division *d, placement *where)
{
    const placement *first = d->own->where;
    *where = (placement){d->wish.model.whole, first->choice, .context = first->context, .limits = first->limits};
    hearth_memory host = {0};
    for (const share *s = d->own; s < d->own_end; s++) {
        const placement *own = s->where;
        for (int i = 0; i < own->stage_count; i++) {
            stage *part = &where->stages[where->stage_count++];
            *part = own->stages[i];
            part->first_step += s->first.step;
            part->lane = (int)(s - d->shares);
        }
        for (int i = 0; i < own->use_count; i++) {
            if (s->wish.host && i + 1 == own->use_count)
                add_use(&host, &own->uses[i]);
            else
                where->uses[where->use_count++] = own->uses[i];
        }
        where->device_layers += own->device_layers;
        where->gpu_layers += own->gpu_layers;
        where->streams_experts |= own->streams_experts;
    }
    if (*host.device.name)
        where->uses[where->use_count++] = host;
    for (hearth_memory *use = where->uses; use < where->uses + where->use_count; use++) {
        use->rank = cluster_rank(d->ranks);
        memcpy(use->machine, cluster_machine(d->ranks, use->rank), strlen(cluster_machine(d->ranks, use->rank)));
    }
}

static bool probe_remotely(backend *b, double *bytes_per_second, error *err)
{
    const remote_device *device = (remote_device *)b;
    packet p = {0};
    bytes_append(&p.text, &(order){ORDER_PROBE, .probe = {device->first_step}}, sizeof(order));
    cluster_send(device->ranks, 1, CHANNEL_RING, &p.text);
    if (!cluster_receive(device->ranks, cluster_size(device->ranks) - 1, CHANNEL_RING, &p.text, err))
        return false;
    order answer = *packet_order(&p);
    bytes_free(&p.text);
    *bytes_per_second = answer.probe.bytes_per_second;
    return !answer.failure.status || FAIL(err, answer.failure.status, "%s", answer.failure.message);
}

static bool join_others(division *d, placement *where, error *err)
{
    for (int rank = 1; !cluster_rank(d->ranks) && rank < cluster_size(d->ranks); rank++) {
        const account *told = &d->accounts[rank];
        for (const stage_account *s = told->stages; s < told->stages + told->stage_count; s++) {
            remote_device *device = arena_alloc(&d->memory, 1, sizeof *device);
            if (!device)
                return FAIL_NO_MEMORY(err);
            *device =
                (remote_device){{s->device, s->exact_rows, .read_bandwidth = probe_remotely}, d->ranks, s->first_step};
            const plan *steps = plan_part(where->whole, s->first_step, s->end_step, &d->memory, err);
            if (!steps)
                return false;
            where->stages[where->stage_count++] =
                (stage){&device->base, steps, s->first_step, where->limits, .lane = s->lane, .remote_rank = rank};
        }
        where->gpu_layers += told->gpu_layers;
        where->streams_experts |= told->streams_experts;
    }
    return true;
}

static bool place_for_good(division *d, placement *where, account *own, error *err)
{
    if (!choose_placements(d, &(proposal){0}, err))
        return false;
    for (const share *s = d->own; s < d->own_end; s++)
        if (d->wish.must_fit && !placement_fits(s->where, err))
            return false;
    join_own(d, where);
    *own = (account){where->stage_count, where->use_count, where->gpu_layers, where->streams_experts};
    memcpy(own->uses, where->uses, sizeof own->uses);
    for (int i = 0; i < where->stage_count; i++) {
        const stage *s = &where->stages[i];
        own->stages[i] = (stage_account){s->device->device, s->first_step, s->first_step + s->steps->step_count,
                                         s->lane, s->device->exact_rows};
    }
    return true;
}

static bool give_accounts(division *d, placement *where, error *err)
{
    error why;
    account own = {0};
    bool ok = place_for_good(d, where, &own, &why);
    if (!agree(d, ok, &why, &own, sizeof own, d->accounts, err))
        return false;
    ok = join_others(d, where, &why);
    return agree(d, ok, &why, NULL, 0, NULL, err);
}

static void report(const division *d, const placement *where)
{
    const placement_wish *model = &d->wish.model;
    for (const share *s = d->shares; s < d->shares + d->count; s++) {
        if (d->ranks)
            log_line(LOG_INFO, "layers %d to %d go to %s of rank %d on %s", s->first.layer, s->end.layer - 1,
                     s->device->name, s->rank, cluster_machine(d->ranks, s->rank));
        else
            log_line(LOG_INFO, "layers %d to %d go to %s", s->first.layer, s->end.layer - 1, s->device->name);
    }
    placement_report_context(model, where);
}

division *division_open(cluster *ranks, const error *failure, const division_wish *wish, placement *where, error *err)
{
    division *d = calloc(1, sizeof *d);
    if (d) {
        d->ranks = ranks;
        if (!failure)
            d->wish = *wish;
        d->greetings = arena_alloc(&d->memory, (size_t)cluster_size(ranks), sizeof *d->greetings);
        d->accounts = arena_alloc(&d->memory, (size_t)cluster_size(ranks), sizeof *d->accounts);
    }
    bool has_memory = d && d->greetings && d->accounts;
    if (!cluster_share(ranks, has_memory ? NULL : &(error){HEARTH_NO_MEMORY, "out of memory"}, NULL, 0, NULL, err) ||
        !has_memory || !greet(d, failure, err) || !cut_by_measure(d, err) || !settle_limits(d, err) ||
        !give_accounts(d, where, err)) {
        *where = (placement){0};
        division_close(d);
        return NULL;
    }
    if (!cluster_rank(ranks) && !wish->model.quiet)
        report(d, where);
    return d;
}

void division_close(division *d)
{
    if (!d)
        return;
    for (share *s = d->shares; s < d->shares + d->count; s++)
        if (s->where)
            placement_free(s->where);
    arena_free(&d->memory);
    free(d);
}

bool division_rearrange(division *d, const plan *whole, placement *where, error *err)
{
    d->wish.model.whole = whole;
    for (share *s = d->own; s < d->own_end; s++)
        if (!(s->wish.whole = plan_part(whole, s->first.step, s->end.step, &d->memory, err)) ||
            !placement_arrange(&s->wish, s->where->choice, s->where, err))
            return false;
    join_own(d, where);
    return join_others(d, where, err);
}

const hearth_memory *division_remote_memory(const division *d, int index)
{
    for (int rank = 1; d && rank < cluster_size(d->ranks); rank++) {
        if (index < d->accounts[rank].use_count)
            return &d->accounts[rank].uses[index];
        index -= d->accounts[rank].use_count;
    }
    return NULL;
}

step_range division_steps(const division *d, int rank)
{
    const account *told = &d->accounts[rank];
    return (step_range){told->stages[0].first_step, told->stages[told->stage_count - 1].end_step};
}
