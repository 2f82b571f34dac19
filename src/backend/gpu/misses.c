/* The host's side of a run with tiers. A graph waits for each answer on the device, while the host watches the mailbox.
 * Outside a graph the host waits instead: there a launch may block until the device is idle. */
#include "backend/gpu/tiers.h"

#include "base/thread.h"

#include <stdatomic.h>
#include <string.h>

/* After this much silence the host looks whether the device has failed. */
enum { SILENCE_US = 250000 };

static void drop_held(gpu_tiers *t)
{
    for (int i = 0; i < t->held_count; i++)
        t->source->drop(t->source, t->served_layer, t->held[i]);
    t->held_count = 0;
}

static bool bring_to_host(gpu_tiers *t, int layer, int misses)
{
    expert_source *s = t->source;
    for (; t->held_count < misses; t->held_count++) {
        t->held[t->held_count] = t->box->missed[t->held_count];
        if (!s->hold(s, layer, t->held[t->held_count]))
            return FAIL_NO_EXPERT_ROOM(&t->failure);
    }
    for (int i = 0; i < misses; i++)
        if (!s->wait(s, layer, t->held[i], t->addresses + t->held[i], &t->failure))
            return false;
    return true;
}

/* The CPU takes the first `count` of the held experts. */
static bool compute_on_cpu(gpu_tiers *t, int layer, int rows, int count)
{
    const experts_step *e = &t->layers[layer].step->experts;
    int used = e->routes.width / 2;
    float routes[MOST_JOB_ROWS * 2 * MAX_USED]; /* a device that has given up waiting writes the next layer's */
    memcpy(routes, t->cpu.routes, (size_t)rows * (size_t)e->routes.width * sizeof *routes);
    for (int pair = 0; pair < rows * used; pair++) {
        float *id = routes + pair / used * e->routes.width + pair % used;
        bool taken = false;
        for (int i = 0; i < count; i++)
            taken |= *id == (float)t->held[i];
        *id = taken ? *id : -1;
    }
    expert_job job = {e, rows, t->cpu.in, routes, t->addresses, t->cpu.out};
    return t->source->compute(t->source, layer, &job, &t->failure);
}

static bool cpu_may_share(const program *p, int rows)
{
    return rows <= MOST_JOB_ROWS && (!p->tiers->source || p->tiers->source->shares_with_cpu);
}

/* After a failure every miss is an expert of zeros, so that the device comes to its end. */
static void answer(gpu_tiers *t, int number, int misses, int on_cpu)
{
    const tier_layer *layer = t->layers + number;
    uint8_t *banks = t->p->base + t->stream.banks_at;
    int room = t->copies_misses && !t->failed ? (int)(BANKS * t->stream.bank_bytes / layer->slot_bytes) : 0;
    int copies = MIN(misses - on_cpu, room);
    for (int i = 0; i < misses; i++) {
        for (int part = 0; part < EXPERT_PARTS; part++) {
            const uint8_t **address = &t->box->addresses[i][part];
            if (t->failed || i < on_cpu)
                *address = NULL;
            else if (i - on_cpu < copies)
                *address = banks + (size_t)(i - on_cpu) * layer->slot_bytes + expert_slot_at(layer->set, part);
            else
                *address = tiers_device_view(t, t->addresses[t->held[i]].parts[part]);
        }
    }
    uint32_t signal = signal_of(number, on_cpu) | (copies ? WITH_COPIES : 0);
    atomic_store_explicit(&t->box->answered, signal, memory_order_release);
    for (int i = 0; i < copies; i++)
        tiers_copy(t->stream.queue, layer, banks + (size_t)i * layer->slot_bytes, t->addresses + t->held[on_cpu + i],
                   true);
    if (copies)
        gpu_copy(t->stream.queue, t->p->base + t->state_at + offsetof(ask_state, arrived),
                 (const void *)&t->box->answered, sizeof signal);
}

static void serve(gpu_tiers *t, uint32_t asked)
{
    int layer = signal_layer(asked), misses = signal_experts(asked);
    int rows = t->layers[layer].step->wanted_only ? t->work->wanted_count : t->work->row_count;
    stream_end(t);
    drop_held(t);
    t->served_layer = layer;
    t->failed = t->failed || !bring_to_host(t, layer, misses);
    int on_cpu = !t->failed && cpu_may_share(t->p, rows) ? t->source->cpu_share(t->source, layer, misses) : 0;
    answer(t, layer, misses, on_cpu);
    if (on_cpu) {
        t->failed = !compute_on_cpu(t, layer, rows, on_cpu);
        atomic_store_explicit(&t->box->computed, signal_of(layer, on_cpu), memory_order_release);
    }
}

/* Serves the latest question, if it is new. True once the records have come. */
static bool look_in_mailbox(gpu_tiers *t)
{
    uint32_t asked = atomic_load_explicit(&t->box->asked, memory_order_acquire);
    if (signal_layer(asked) == t->layer_count)
        return true;
    if (signal_layer(asked) > t->served_layer)
        serve(t, asked);
    return false;
}

static bool serve_to_the_end(gpu_tiers *t)
{
    int layer = t->served_layer;
    int64_t heard_us = clock_us();
    for (unsigned spins = 1; !look_in_mailbox(t); spins++) {
        if (layer != t->served_layer) {
            layer = t->served_layer, heard_us = clock_us(), spins = 0;
        } else if (spins % 4096 == 0) {
            thread_give_way();
            if (clock_us() - heard_us > SILENCE_US && !gpu_is_busy(t->p->device->queue))
                return look_in_mailbox(t);
        }
    }
    return true;
}

static void pass_on_records(gpu_tiers *t)
{
    for (int layer = 0; layer < t->layer_count; layer++) {
        const layer_record *r = (const layer_record *)(t->records + (size_t)layer * (size_t)t->record_words);
        if (r->uses)
            t->source->note(t->source, layer, (const expert_use *)(r + 1), r->uses);
        if (r->took_ns && !t->work->step_us)
            t->source->took(t->source, layer, r->misses, r->on_cpu, r->took_ns / 1e3);
    }
}

void misses_begin_run(program *p, const batch *work, const run_shape *shape)
{
    gpu_tiers *t = p->tiers;
    t->work = work;
    t->wide = run_is_wide(t, shape);
    t->failed = false;
    t->served_layer = -1;
    t->box->asked = t->box->answered = t->box->computed = t->box->gave_up = 0;
    t->source->begin(t->source, t->wide);
    if (t->homes_changed) { /* by a kernel, since the copy engine may be busy with the source's experts */
        copy_args args = {.from = t->homes, .to = program_address(p, t->homes_at), .words = t->expert_count};
        gpu_launch launch = {&kernel_copy, {DIVIDE_UP(args.words, ROW_THREADS)}, ROW_THREADS};
        gpu_start(p->device->queue, &launch, &args, sizeof args);
        t->homes_changed = false;
    }
    if (t->wide)
        stream_begin(t);
}

bool misses_end_run(program *p, error *err)
{
    gpu_tiers *t = p->tiers;
    bool reported = serve_to_the_end(t);
    stream_end(t);
    drop_held(t);
    if (reported && !t->failed && !t->box->gave_up)
        pass_on_records(t);
    t->source->end(t->source);
    if (!gpu_wait(p->device->queue, err))
        return false;
    if (t->failed)
        return FAIL(err, t->failure.status, "%s", t->failure.message);
    if (!t->box->gave_up)
        return true;
    gpu_clear(t->stream.queue, p->base + t->state_at, sizeof(ask_state)); /* of a signal that came late */
    return gpu_wait(t->stream.queue, err) &&
           FAIL(err, HEARTH_DEVICE, "the GPU waited a minute for experts that did not come");
}

ask_args launch_ask(launcher *l, const step *s, gpu_routing *routing)
{
    const program *p = l->p;
    gpu_tiers *t = p->tiers;
    const tier_layer *layer = tiers_layer_of(t, s);
    int number = (int)(layer - t->layers);
    bool streamed = is_streamed(l, s);
    ask_args args = {
        .routing = *routing,
        .rows = l->rows,
        .layer = number,
        .record = program_address(p, t->records_at + (size_t)number * (size_t)t->record_words * sizeof(uint32_t)),
        .homes = streamed ? NULL : program_address(p, t->homes_at + (size_t)layer->first * sizeof *t->homes),
        .base = p->base,
        .zeros = program_address(p, t->zeros_at),
        .tables = program_address(p, t->tables_at + (size_t)layer->first * EXPERT_PARTS * sizeof(void *)),
        .box = t->box,
        .state = program_address(p, t->state_at),
        .receives = uses_graph(&l->shape),
        .in = cpu_may_share(p, l->rows) ? floats_of(l, s->experts.in) : (gpu_floats){0},
        .in_width = s->experts.in.width,
        .out_width = s->out.width,
        .cpu = t->cpu,
        .out = target_of(l, s->out),
        .scale = s->experts.scale};
    for (int part = 0; part < EXPERT_PARTS; part++)
        args.part_at[part] = (uint32_t)expert_slot_at(layer->set, part);
    if (!routing->routes.data) {
        args.routes = take_floats(l, l->rows, 2 * routing->used);
        routing->routes = as_floats(args.routes);
    }
    LAUNCH(l, args, &kernel_ask, {1}, ASK_THREADS, (MOST_EXPERTS + 4) * sizeof(int));
    if (!args.receives && !streamed) {
        if (!l->dry && gpu_wait(p->device->queue, NULL))
            look_in_mailbox(t);
        LAUNCH(l, args, &kernel_receive, {1}, ASK_THREADS, sizeof(int));
    }
    return args;
}

void launch_add_cpu(launcher *l, ask_args asked)
{
    if (asked.in.data)
        LAUNCH(l, asked, &kernel_add_cpu, {1}, ASK_THREADS);
}

void launch_report(launcher *l)
{
    const gpu_tiers *t = l->p->tiers;
    report_args args = {.records = program_address(l->p, t->records_at),
                        .to = t->records,
                        .layers = t->layer_count,
                        .record_words = t->record_words,
                        .box = t->box,
                        .state = program_address(l->p, t->state_at)};
    LAUNCH(l, args, &kernel_report, {1}, MOST_THREADS);
}
