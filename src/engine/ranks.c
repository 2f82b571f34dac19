/* Implements the calls of hearth.h under "Several machines", and what the ranks say to each other about a model. */
#include "base/log.h"
#include "base/machine.h"
#include "cluster/launcher.h"
#include "engine/engine.h"
#include "engine/sized.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TIMEOUT_US = 5000000, TIMEOUTS_PER_STEP = 60 };
enum { SPIN_US = 30000 }; /* beside longer waits, waking costs little */

static const char BUILD[] = HEARTH_VERSION " protocol 1";

bool hearth_cluster_join(const hearth_cluster_options *options, hearth_cluster **joined, hearth_error *err)
{
    hearth_cluster_options known = {0};
    *joined = NULL;
    if (!sized_copy(&known, sizeof known, options, err))
        return false;
    double seconds = known.timeout_seconds;
    if (seconds != 0 && !(seconds >= 0.01 && seconds <= 86400))
        return FAIL(err, HEARTH_INVALID, "the timeout for ranks is %g s, but must be from 0.01 to 86400", seconds);
    if (launcher_ranks() == 1)
        return true;
    const transport *link = launcher_transport(err);
    int64_t timeout_us = seconds != 0 ? (int64_t)(seconds * 1e6) : DEFAULT_TIMEOUT_US;
    return link && (*joined = cluster_open(link, launcher_ranks(),
                                           (cluster_patience){timeout_us, TIMEOUTS_PER_STEP * timeout_us}, err));
}

int hearth_cluster_rank(const hearth_cluster *ranks)
{
    return cluster_rank(ranks);
}

bool hearth_cluster_check(hearth_cluster *ranks, hearth_error *err)
{
    return !ranks || cluster_check(ranks, err);
}

void hearth_cluster_leave(hearth_cluster *ranks)
{
    cluster_close(ranks);
}

/* ---- Rank 0 ---- */

bool engine_summon_ranks(hearth_model *m, const hearth_options *o, error *err)
{
    if (!o->path)
        return FAIL(err, HEARTH_INVALID, "a model on several ranks needs a path");
    if (cluster_rank(o->cluster))
        return FAIL(err, HEARTH_INVALID, "only rank 0 opens models; the others call hearth_cluster_follow");
    if (!cluster_take(o->cluster))
        return FAIL(err, HEARTH_NO_MEMORY, "the ranks hold one model at a time");
    m->ranks = o->cluster;
    summons call = {.load = o->load,
                    .context = o->context,
                    .sequences = o->sequences,
                    .batch_rows = o->batch_rows,
                    .least_rows = m->vision.least_rows,
                    .takes_images = m->vision.network,
                    .all_logits = o->all_logits,
                    .embeddings = o->embeddings,
                    .has_drafts = m->draft.lengths.most,
                    .has_mtp = m->draft.mtp_file,
                    .has_mtp_file = m->draft.mtp_file && m->draft.mtp_file != m->file,
                    .asked = m->devices.asked};
    memcpy(call.build, BUILD, sizeof BUILD);
    for (int rank = 1; rank < cluster_size(m->ranks); rank++) {
        bytes message = {0};
        bytes_append(&message, &call, sizeof call);
        bytes_append_text(&message, o->path);
        cluster_send(m->ranks, rank, CHANNEL_OPENING, &message);
    }
    return true;
}

/* The order comes back once every rank has freed its share. */
void engine_dismiss_ranks(hearth_model *m)
{
    bytes message = {0};
    if (m->has_followers) {
        bytes_append(&message, &(order){ORDER_CLOSE}, sizeof(order));
        cluster_send(m->ranks, 1, CHANNEL_RING, &message);
        cluster_receive(m->ranks, cluster_size(m->ranks) - 1, CHANNEL_RING, &message, NULL);
        bytes_free(&message);
    }
    if (m->ranks)
        cluster_give_back(m->ranks);
}

/* ---- All ranks ---- */

typedef struct proof {
    fingerprint weights, options;
} proof;

static bool check_proofs(const hearth_model *m, const proof *all, error *err)
{
    for (int rank = 1; rank < cluster_size(m->ranks); rank++) {
        if (!fingerprint_equal(all[rank].weights, engine_identify_steps(m, division_steps(m->shares, rank))))
            return FAIL(err, HEARTH_INVALID, "rank %d on %s has another model than rank 0: its weights differ", rank,
                        cluster_machine(m->ranks, rank));
        if (!fingerprint_equal(all[rank].options, all[0].options))
            return FAIL(err, HEARTH_INVALID,
                        "rank %d on %s would run the model differently: give all ranks the same adapters and flags "
                        "for RoPE",
                        rank, cluster_machine(m->ranks, rank));
    }
    return true;
}

bool engine_compare_weights(hearth_model *m, const hearth_options *o, const error *failure, fingerprint *own_weights,
                            error *err)
{
    int rank = cluster_rank(m->ranks);
    proof own = {0}, all[MAX_RANKS];
    if (!failure && m->ranks)
        own = (proof){rank ? engine_identify_steps(m, division_steps(m->shares, rank)) : (fingerprint){0},
                      engine_identify(m, o, (fingerprint){0})};
    *own_weights = own.weights;
    if (!cluster_share(m->ranks, failure, &own, sizeof own, all, err))
        return false;
    error why;
    return cluster_share(m->ranks, rank || check_proofs(m, all, &why) ? NULL : &why, NULL, 0, NULL, err);
}

typedef struct core_claim {
    int first_cpu, threads;
} core_claim;

/* Ranks of one machine whose masks begin at the same CPU are taken to have the same cores. */
static int claimed_threads(const cluster *ranks, const core_claim *all)
{
    int own = cluster_rank(ranks), threads = 0;
    for (int rank = 0; rank < cluster_size(ranks); rank++)
        if (all[rank].first_cpu == all[own].first_cpu &&
            strcmp(cluster_machine(ranks, rank), cluster_machine(ranks, own)) == 0)
            threads += all[rank].threads;
    return threads;
}

bool engine_agree_on_spinning(hearth_model *m, const hearth_options *o, const error *failure, error *err)
{
    if (!m->ranks)
        return cluster_share(NULL, failure, NULL, 0, NULL, err);
    machine_resources machine = machine_survey("");
    core_claim own = {machine.first_cpu, 1}, all[MAX_RANKS];
    backend *first = m->devices.each[0];
    for (int i = 0; i < m->devices.count; i++)
        if (!m->devices.each[i]->device.is_gpu)
            own.threads = o->threads ? o->threads : machine.cores;
    if (!cluster_share(m->ranks, failure, &own, sizeof own, all, err))
        return false;
    bool spins = claimed_threads(m->ranks, all) <= machine.cores;
    if (!spins)
        log_line(LOG_INFO, "rank %d has no cores of its own, which is slower: bind the ranks, or give a smaller -t",
                 cluster_rank(m->ranks));
    cluster_spin(m->ranks, spins ? SPIN_US : 0);
    if (spins && m->devices.count == 1 && first->stay_awake)
        first->stay_awake(first, SPIN_US);
    return true;
}

/* ---- The other ranks ---- */

static size_t own_part_bytes(const hearth_model *m, const order *o)
{
    return o->kind == ORDER_COPY ? memory_part_bytes(m->compiled, m->where.stage_count, o->copy.part) : 0;
}

static void send_on(cluster *ranks, bytes *text)
{
    cluster_send(ranks, (cluster_rank(ranks) + 1) % cluster_size(ranks), CHANNEL_RING, text);
}

/* A packet, with the bytes of a copy. */
typedef struct visitor {
    packet parcel;
    bytes stored;
} visitor;

static void pass_on(void *context, packet *p)
{
    const hearth_model *m = context;
    visitor *v = (visitor *)p;
    const order *o = packet_order(p);
    if (own_part_bytes(m, o) && !o->copy.to_device) {
        if (o->failure.status)
            bytes_free(&v->stored);
        cluster_send(m->ranks, 0, CHANNEL_CACHES, &v->stored);
    }
    send_on(m->ranks, &p->text);
    bytes_free(&v->stored);
    free(v);
}

lane_set *engine_open_lanes(hearth_model *m, error *err)
{
    return lanes_open(&(lane_setup){&m->where, m->compiled, m->ranks, true, pass_on, m}, err);
}

static bool admit(hearth_model *m, bytes *text, error *err)
{
    visitor *v = calloc(1, sizeof *v);
    if (!v)
        return FAIL_NO_MEMORY(err);
    const order *o = (order *)text->data;
    size_t size = own_part_bytes(m, o);
    if (size && !(o->copy.to_device ? cluster_receive(m->ranks, 0, CHANNEL_CACHES, &v->stored, err)
                                    : bytes_extend(&v->stored, size) || FAIL_NO_MEMORY(err))) {
        free(v);
        return false;
    }
    v->parcel = (packet){.text = *text, .stored = v->stored.data};
    *text = (bytes){0};
    lanes_push(m->own_lanes, &v->parcel);
    return true;
}

static void probe(const hearth_model *m, order *o)
{
    for (const stage *s = m->where.stages; s < m->where.stages + m->where.stage_count; s++)
        if (s->first_step == o->probe.first_step)
            s->device->read_bandwidth(s->device, &o->probe.bytes_per_second, &o->failure);
}

/* Until the order to close, which is left in `text`. */
static bool obey(hearth_model *m, bytes *text, error *err)
{
    while (cluster_receive(m->ranks, cluster_rank(m->ranks) - 1, CHANNEL_RING, text, err)) {
        order *o = (order *)text->data;
        if (o->kind == ORDER_CLOSE)
            return true;
        if (o->kind == ORDER_PROBE) {
            probe(m, o);
            send_on(m->ranks, text);
        } else if (!admit(m, text, err)) {
            return false;
        }
    }
    return false;
}

/* A model that does not open is rank 0's failure to report. */
static bool follow_once(cluster *ranks, hearth_options o, const bytes *message, error *err)
{
    summons call;
    if (message->length < sizeof call || memcmp(message->data, BUILD, sizeof BUILD) != 0)
        return FAIL(err, HEARTH_INVALID, "rank 0 has another build of Hearth than rank %d on %s, which has %s",
                    cluster_rank(ranks), cluster_machine(ranks, cluster_rank(ranks)), HEARTH_VERSION);
    memcpy(&call, message->data, sizeof call);
    o.cluster = ranks;
    o.path = o.path ? o.path : message->data + sizeof call;
    cluster_take(ranks);
    hearth_model *m = engine_open_share(&o, &call);
    cluster_give_back(ranks);
    if (!m)
        return true;
    bytes last = {0};
    bool obeyed = obey(m, &last, err);
    hearth_close(m);
    if (obeyed)
        send_on(ranks, &last);
    bytes_free(&last);
    return obeyed;
}

bool hearth_cluster_follow(hearth_cluster *ranks, const hearth_options *options, hearth_error *err)
{
    hearth_options known = {0};
    if (!sized_copy(&known, sizeof known, options, err))
        return false;
    if (!cluster_rank(ranks))
        return FAIL(err, HEARTH_INVALID, "rank 0 follows nobody: it opens the models");
    bytes message = {0};
    while (cluster_receive(ranks, 0, CHANNEL_OPENING, &message, err) && follow_once(ranks, known, &message, err))
        continue;
    bytes_free(&message);
    return cluster_has_ended(ranks);
}
