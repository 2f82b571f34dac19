/* The host's side of a run with tiers. */
#include "backend/shader/tiers.h"

#include "base/thread.h"

#include <string.h>

enum {
    WIDE_ROWS = 64,
    WIDE_ROWS_EACH = 16, /* for the average expert; with fewer, many are not used at all */
};

/* How far a run has come. */
typedef struct playing {
    const run_shape *shape;
    int layer, rows;
    command_list *last;                /* that was submitted */
    command_list *question, *products; /* the last list of the latest question, and of the latest experts step */
    bool has_guessed;
    int64_t shared_us; /* when the layer's misses were shared out, or 0 */
} playing;

static bool is_tuning(const shader_tiers *t)
{
    return t->p->owner->tuner.round != NULL;
}

static bool is_wide(const run_shape *shape, int rows, const expert_layer *layer)
{
    return rows > WIDE_ROWS && shape->spans < rows &&
           rows * (layer->step->experts.routes.width / 2) >= WIDE_ROWS_EACH * layer->experts;
}

static bool is_absent(const shader_tiers *t, int expert)
{
    return tiers_homes(t, t->layer)[expert].bank == t->device.region_count;
}

static int guests_of_layer(const shader_tiers *t)
{
    return t->held_count - t->cpu_count;
}

/* Nothing reads the last layer's experts from the host any more. */
static void begin_layer(shader_tiers *t, int layer)
{
    for (int i = 0; i < t->held_count; i++)
        t->source->drop(t->source, t->layer, t->held[i]);
    t->first_guest = (t->first_guest + guests_of_layer(t)) % t->guest_count;
    t->layer = layer;
    t->held_count = t->cpu_count = 0;
}

static bool hold_if_absent(shader_tiers *t, int expert, error *err)
{
    return !is_absent(t, expert) || t->source->hold(t->source, t->layer, t->held[t->held_count++] = expert) ||
           FAIL_NO_EXPERT_ROOM(err);
}

static bool await_expert(shader_tiers *t, int expert, error *err)
{
    return t->source->wait(t->source, t->layer, expert, t->addresses + expert, err);
}

static expert_entry slot_of_guest(const shader_tiers *t, int guest)
{
    int unit = 1 + (t->first_guest + guest) % t->guest_count, per_bank = t->guests.units_per_bank;
    return (expert_entry){t->device.region_count + unit / per_bank,
                          (int32_t)((size_t)(unit % per_bank) * t->guest_bytes)};
}

static bool send_guests(shader_tiers *t, transfer *by, int first, int end, error *err)
{
    for (int guest = first; guest < end; guest++) {
        int expert = t->held[t->cpu_count + guest];
        if (!await_expert(t, expert, err))
            return false;
        tiers_send(t, by, t->layer, slot_of_guest(t, guest), t->addresses + expert);
    }
    transfer_flush(by);
    return true;
}

static void write_answer(shader_tiers *t)
{
    expert_entry *table = tiers_in_box(t, t->answer_at);
    memcpy(table, tiers_homes(t, t->layer), t->p->layers[t->layer].table.bytes);
    for (int guest = 0; guest < guests_of_layer(t); guest++)
        table[t->held[t->cpu_count + guest]] = slot_of_guest(t, guest);
}

/* Waits for the question. With `holds`, holds the absent ones among the experts that it names. */
static bool read_routes(shader_tiers *t, const playing *now, bool holds, error *err)
{
    list_wait(now->question);
    if (!device_is_well(t->p->owner->device, err))
        return false;
    const expert_layer *layer = t->p->layers + now->layer;
    const float *routes = tiers_in_box(t, t->routes_at);
    int width = layer->step->experts.routes.width, counts[MAX_EXPERTS] = {0}, use_count = 0;
    for (int r = 0; r < now->rows; r++, routes += width)
        for (int i = 0; i < width / 2; i++)
            counts[routes[i] >= 0 && routes[i] < (float)layer->experts ? (int)routes[i] : 0]++;
    if (holds)
        begin_layer(t, now->layer);
    expert_use uses[MAX_EXPERTS];
    for (int expert = 0; expert < layer->experts; expert++) {
        if (!counts[expert])
            continue;
        uses[use_count++] = (expert_use){expert, counts[expert]};
        if (holds && !hold_if_absent(t, expert, err))
            return false;
    }
    if (!is_tuning(t))
        t->source->note(t->source, now->layer, uses, use_count);
    return true;
}

static bool serve_misses(shader_tiers *t, playing *now, error *err)
{
    if (!read_routes(t, now, true, err))
        return false;
    if (t->held_count && tiers_cpu_may_share(t, now->rows) && !is_tuning(t)) {
        for (int i = 0; i < t->held_count; i++)
            if (!await_expert(t, t->held[i], err))
                return false;
        now->shared_us = clock_us();
        t->cpu_count = t->source->cpu_share(t->source, t->layer, t->held_count);
    }
    t->had_guests[t->layer] = guests_of_layer(t) > 0;
    return send_guests(t, &t->p->owner->transfer, 0, guests_of_layer(t), err);
}

/* A wide run needs every absent expert, so they come while the device is still at work on what precedes them: first
 * into the slots that the last layer left free, and then into its own. */
static bool stream_layer(shader_tiers *t, const playing *now, error *err)
{
    int free_slots = t->guest_count - guests_of_layer(t);
    if (!transfer_finish(&t->p->owner->transfer, err))
        return false;
    begin_layer(t, now->layer);
    for (int expert = 0; expert < t->p->layers[t->layer].experts; expert++)
        if (!hold_if_absent(t, expert, err))
            return false;
    free_slots = MIN(free_slots, t->held_count);
    if (!send_guests(t, &t->streamer, 0, free_slots, err))
        return false;
    list_wait(now->products);
    return send_guests(t, &t->streamer, free_slots, t->held_count, err) && read_routes(t, now, false, err) &&
           transfer_finish(&t->streamer, err);
}

/* While the device works on the other experts. */
static bool compute_on_cpu(shader_tiers *t, int rows, error *err)
{
    const step *s = t->p->layers[t->layer].step;
    const experts_step *e = &s->experts;
    float *routes = tiers_in_box(t, t->routes_at), *out = tiers_in_box(t, t->out_at);
    if (!t->cpu_count) {
        memset(out, 0, t->cpu_sum_bytes);
        t->cpu_sum_bytes = 0;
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
    t->cpu_sum_bytes = MAX(t->cpu_sum_bytes, (size_t)rows * (size_t)s->out.width * sizeof(float));
    expert_job job = {e, rows, tiers_in_box(t, t->in_at), routes, t->addresses, out};
    return t->source->compute(t->source, t->layer, &job, err);
}

/* Does what the host must do before a segment, and decides whether that runs. */
static bool prepare_segment(shader_tiers *t, playing *now, segment *s, error *err)
{
    const program *p = t->p;
    const step *first = p->plan->steps + s->first_step;
    if (s->start == AS_A_GUESS || (s->start == AFTER_ANSWER && !now->has_guessed)) {
        now->layer = (int)(program_layer(p, &first->experts) - p->layers);
        now->rows = first->wanted_only ? now->shape->wanted : now->shape->rows;
        now->question = now->last;
        now->shared_us = 0;
    }
    if (s->start == AS_A_GUESS) {
        now->has_guessed = !t->had_guests[now->layer] && !is_tuning(t);
        s->is_left_out = !now->has_guessed;
        return true;
    }
    if (s->start == AFTER_EXPERTS) {
        now->products = now->last;
        now->has_guessed = s->is_left_out = false;
        return compute_on_cpu(t, now->rows, err);
    }
    bool streams = is_wide(now->shape, now->rows, p->layers + now->layer);
    if (!(streams ? stream_layer(t, now, err) : serve_misses(t, now, err)))
        return false;
    s->is_left_out = now->has_guessed && !guests_of_layer(t);
    if (!s->is_left_out)
        write_answer(t);
    return true;
}

static bool play_segments(shader_tiers *t, segment *segments, size_t count, const run_shape *shape, error *err)
{
    playing now = {shape};
    for (segment *s = segments; s < segments + count; s++) {
        if (s->start == AT_ONCE)
            s->is_left_out = s > segments && s[-1].is_left_out;
        else if (!prepare_segment(t, &now, s, err))
            return false;
        if (s->is_left_out)
            continue;
        list_submit(now.last = s->list);
        if (s->start == AFTER_EXPERTS && now.shared_us && !shape->profiled) {
            list_wait(now.products);
            t->source->took(t->source, t->layer, t->held_count, t->cpu_count, (double)(clock_us() - now.shared_us + 1));
        }
    }
    return true;
}

bool tiers_play(program *p, segment *segments, size_t count, const run_shape *shape, error *err)
{
    shader_tiers *t = p->tiers;
    t->held_count = t->cpu_count = 0;
    t->source->begin(t->source, is_wide(shape, shape->rows, p->layers));
    bool done = play_segments(t, segments, count, shape, err);
    transfer_finish(&p->owner->transfer, NULL);
    transfer_finish(&t->streamer, NULL);
    for (size_t i = 0; i < count; i++)
        list_wait(segments[i].list);
    t->source->end(t->source);
    return done;
}
