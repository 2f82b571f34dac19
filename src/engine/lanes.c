#include "engine/lanes.h"

#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

typedef struct lane {
    lane_set *owner;
    int first, end; /* of the stages */
    int32_t *tables;
    float *kept_logits; /* a row for each sequence, if it has the last stage */
    error spoilt;       /* the failure that has spoilt the caches */
    uint32_t spoilt_epoch;

    thread *runner;
    monitor *lock; /* guards this group */
    packet *oldest, *newest;
    bool is_closing;
} lane;

struct lane_set {
    lane_setup setup;
    size_t table_entries; /* of one pool */
    int count;
    lane each[MAX_OWN_SHARES];
};

static size_t logit_bytes(const placement *where)
{
    return (size_t)where->whole->outputs[0].width * sizeof(float);
}

static bool keep_logits(const lane *self, const batch *work, error *err)
{
    const memory_stage *last = &self->owner->setup.compiled[self->end - 1];
    size_t row_bytes = logit_bytes(self->owner->setup.where);
    for (int i = 0; i < work->wanted_count; i++) {
        const float *logits = last->device->read_output(last->compiled, i, err);
        if (!logits)
            return false;
        memcpy((char *)self->kept_logits + (size_t)work->rows[work->wanted[i]].sequence * row_bytes, logits, row_bytes);
    }
    return true;
}

static void change_tables(const lane *self, const packet *p)
{
    const page_change *changes = packet_read_run(p).changes;
    for (const page_change *c = changes; c < changes + packet_order(p)->run.change_count; c++)
        self->tables[(size_t)c->pool * self->owner->table_entries + (size_t)c->entry] = c->page;
}

static bool run(const lane *self, packet *p, error *err)
{
    const lane_setup *setup = &self->owner->setup;
    const plan *first = setup->compiled[self->first].steps, *last = setup->compiled[self->end - 1].steps;
    unpacked_run given = packet_read_run(p);
    batch *work = &given.work;
    if (work->drafts && !self->kept_logits)
        return true;
    for (int pool = 0; pool < first->pool_count; pool++)
        work->pages[pool] = self->tables + (size_t)pool * self->owner->table_entries;
    packet_read_values(p, first, first->inputs, work->drafts ? 0 : first->input_count, work->inputs);
    results out;
    if (!stages_run(setup->where, setup->compiled, self->first, self->end, *work, &out, err))
        return false;
    if (!self->kept_logits || !work->pick) {
        packet_write_values(p, last, last->outputs, last->output_count, out.outputs);
        return true;
    }
    bytes_truncate(&p->text, given.values_at);
    bytes_append(&p->text, out.candidates, (size_t)work->wanted_count * (size_t)work->pick * sizeof(candidate));
    *work = packet_read_run(p).work; /* the text may have moved */
    return !packet_order(p)->run.keeps_logits || keep_logits(self, work, err);
}

static bool copy(const lane *self, const packet *p, error *err)
{
    const memory_stage *compiled = self->owner->setup.compiled;
    const order *o = packet_order(p);
    if (!p->stored)
        return true;
    cache_copy one = {.unit = o->copy.unit,
                      .length = o->copy.length,
                      .stored = p->stored + memory_part_bytes(compiled, self->first, o->copy.part),
                      .to_device = o->copy.to_device};
    return memory_copy_part(compiled + self->first, self->end - self->first, o->copy.part, &one, err);
}

static bool read_logits(const lane *self, packet *p, error *err)
{
    const memory_stage *last = &self->owner->setup.compiled[self->end - 1];
    const order *o = packet_order(p);
    size_t row_bytes = logit_bytes(self->owner->setup.where);
    if (!self->kept_logits)
        return true;
    const void *logits = o->read.was_kept
                             ? (const void *)((char *)self->kept_logits + (size_t)o->read.index * row_bytes)
                             : last->device->read_output(last->compiled, o->read.index, err);
    if (logits)
        bytes_append(&p->text, logits, row_bytes);
    return logits != NULL;
}

/* What goes into the caches is sound whatever has failed, so those copies are always made. */
static void carry_out(lane *self, packet *p)
{
    cluster *ranks = self->owner->setup.ranks;
    order *o = packet_order(p);
    order_kind kind = o->kind;
    bool fills = kind == ORDER_COPY && o->copy.to_device;
    if (kind == ORDER_RUN)
        change_tables(self, p);
    if (!o->failure.status && self->spoilt.status && self->spoilt_epoch == o->epoch)
        o->failure = self->spoilt;
    if (o->failure.status && !fills)
        return;
    error why = {HEARTH_DEVICE};
    cluster_mark_work(ranks, (int)(self - self->owner->each), true);
    bool done = kind == ORDER_RUN    ? run(self, p, &why)
                : kind == ORDER_COPY ? copy(self, p, &why)
                                     : read_logits(self, p, &why);
    cluster_mark_work(ranks, (int)(self - self->owner->each), false);
    packet_check_memory(p);
    o = packet_order(p);
    if (!done)
        o->failure = why;
    if (o->failure.status && cluster_rank(ranks))
        error_prefix(&o->failure, "rank %d on %s", cluster_rank(ranks), cluster_machine(ranks, cluster_rank(ranks)));
    if (o->failure.status && (kind == ORDER_RUN || fills)) {
        self->spoilt = o->failure;
        self->spoilt_epoch = o->epoch;
    }
}

static void enqueue(lane *to, packet *p)
{
    p->next = NULL;
    monitor_lock(to->lock);
    *(to->oldest ? &to->newest->next : &to->oldest) = p;
    to->newest = p;
    monitor_wake_all(to->lock);
    monitor_unlock(to->lock);
}

static void pass(lane *self, packet *p)
{
    lane_set *l = self->owner;
    carry_out(self, p);
    if (self + 1 < l->each + l->count)
        enqueue(self + 1, p);
    else
        l->setup.passed(l->setup.context, p);
}

static void work_until_closed(void *context)
{
    lane *self = context;
    for (;;) {
        monitor_lock(self->lock);
        while (!self->oldest && !self->is_closing)
            monitor_wait(self->lock, -1);
        packet *p = self->oldest;
        self->oldest = p ? p->next : NULL;
        monitor_unlock(self->lock);
        if (!p)
            return;
        pass(self, p);
    }
}

void lanes_push(lane_set *l, packet *p)
{
    if (l->setup.pusher_runs_first)
        pass(l->each, p);
    else
        enqueue(l->each, p);
}

void lanes_run(lane_set *l, packet *p)
{
    for (lane *self = l->each; self < l->each + l->count; self++)
        carry_out(self, p);
    l->setup.passed(l->setup.context, p);
}

static bool start(lane_set *l, lane *self, error *err)
{
    const placement *where = l->setup.where;
    bool is_last = stage_is_last(where, &where->stages[self->end - 1]);
    self->tables = calloc((size_t)where->whole->pool_count * l->table_entries + 1, sizeof *self->tables);
    self->kept_logits = is_last ? calloc((size_t)where->limits.sequences, logit_bytes(where)) : NULL;
    if (!self->tables || (is_last && !self->kept_logits))
        return FAIL_NO_MEMORY(err);
    if (self == l->each && l->setup.pusher_runs_first)
        return true;
    self->lock = monitor_open(err);
    self->runner = self->lock ? thread_start(work_until_closed, self, err) : NULL;
    return self->runner != NULL;
}

lane_set *lanes_open(const lane_setup *setup, error *err)
{
    const placement *where = setup->where;
    lane_set *l = calloc(1, sizeof *l);
    if (!l) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    l->setup = *setup;
    l->table_entries = (size_t)where->limits.sequences * (size_t)where->limits.table_length;
    for (int i = 0; i < where->stage_count && !where->stages[i].remote_rank; i++) {
        if (!i || where->stages[i].lane != where->stages[i - 1].lane)
            l->each[l->count++] = (lane){l, i};
        l->each[l->count - 1].end = i + 1;
    }
    for (lane *self = l->each; self < l->each + l->count; self++) {
        if (!start(l, self, err)) {
            lanes_close(l);
            return NULL;
        }
    }
    return l;
}

void lanes_close(lane_set *l)
{
    if (!l)
        return;
    for (lane *self = l->each; self < l->each + l->count; self++) {
        if (self->runner) {
            monitor_lock(self->lock);
            self->is_closing = true;
            monitor_wake_all(self->lock);
            monitor_unlock(self->lock);
            thread_join(self->runner);
        }
        monitor_close(self->lock);
        free(self->tables);
        free(self->kept_logits);
    }
    free(l);
}
