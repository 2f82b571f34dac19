/* Where the time goes: the bytes that a token reads, the limit that bandwidth sets, and the profile. */
#include "engine/policy.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Of a paged cache, by the row after `depth` others. */
static int cells_read(const step *s, const cache *c, int depth)
{
    int seen = c->stride ? (depth + 1) / c->stride : c->window && depth >= c->window ? c->window : depth + 1;
    const sparse_attend_step *a = &s->sparse_attend;
    if (s->kind == STEP_COMPRESS)
        return 0;
    if (s->kind != STEP_SPARSE_ATTEND || !a->chosen.id)
        return seen;
    if (a->summary)
        return c == a->summary ? MIN(seen, a->chosen.width) : seen;
    return MIN(seen, a->chosen.width * a->stride + seen % a->stride);
}

/* A pool reads its ring once for each block, and a convolution only the lines under its taps. */
static int lines_read(const step *s, const cache *ring)
{
    return s->kind == STEP_COMPRESS ? ring->taps / s->compress.cache->stride
           : s->kind == STEP_INJECT ? s->inject.taps->inputs
                                    : ring->taps;
}

static uint64_t cache_bytes_read(const step *s, const cache *c, int depth)
{
    if (c->kind == CACHE_RING)
        return (uint64_t)c->channels * (uint64_t)lines_read(s, c) * sizeof(float);
    if (c->kind == CACHE_MATRIX)
        return (uint64_t)c->heads * (uint64_t)c->key_size * (uint64_t)c->value_size * sizeof(float);
    uint64_t cells = (uint64_t)cells_read(s, c, MIN(depth, INT_MAX - 1));
    return cells * (uint64_t)c->heads * (cache_cell_bytes(c, false) + cache_cell_bytes(c, true));
}

static uint64_t step_cache_bytes(const step *s, int depth)
{
    step_parts parts = step_list_parts(s);
    uint64_t total = 0;
    for (int i = 0; i < parts.cache_count; i++)
        total += cache_bytes_read(s, parts.caches[i], depth);
    return total;
}

static uint64_t token_bytes(const plan *p, int depth)
{
    uint64_t total = 0;
    for (const step *s = p->steps; s < p->steps + plan_steps_run(p, false).end; s++)
        total += step_weight_bytes(s) + step_cache_bytes(s, depth);
    return total;
}

static bool add_up_stages(hearth_model *m, int depth, hearth_speed *speed, error *err)
{
    double seconds = 0;
    *speed = (hearth_speed){0};
    for (int i = 0; i < m->where.stage_count; i++) {
        const stage *part = &m->where.stages[i];
        if (!m->bandwidths[i] && !part->device->read_bandwidth(part->device, &m->bandwidths[i], err))
            return false;
        uint64_t read_bytes = token_bytes(part->steps, depth);
        speed->token_bytes += read_bytes;
        seconds += (double)read_bytes / m->bandwidths[i];
    }
    speed->bytes_per_second = (double)speed->token_bytes / seconds;
    speed->tokens_per_second = 1 / seconds;
    return true;
}

bool hearth_speed_limit(hearth_model *m, int depth, hearth_speed *speed, hearth_error *err)
{
    if (m->load == HEARTH_LOAD_VOCABULARY)
        return FAIL(err, HEARTH_INVALID, "the model was opened for its vocabulary alone");
    if (m->policy)
        return engine_has_weights(m, err);
    if (depth < 0)
        return FAIL(err, HEARTH_INVALID, "the depth must not be negative");
    if (m->requests) {
        scheduler_pause(m->requests);
        runner_drain(m->steps);
    }
    bool measured = add_up_stages(m, depth, speed, err);
    if (m->requests)
        scheduler_resume(m->requests);
    return measured;
}

static const weight *largest_weight(const step *s)
{
    step_parts parts = step_list_parts(s);
    const weight *largest = NULL;
    for (int i = 0; i < parts.weight_count; i++)
        if (!largest || weight_bytes(parts.weights[i]) > weight_bytes(largest))
            largest = parts.weights[i];
    return largest;
}

static void describe_shape(const step *s, char *text, size_t capacity)
{
    const weight *w = largest_weight(s);
    if (s->kind == STEP_ATTEND || s->kind == STEP_SPARSE_ATTEND) {
        const attend_step *a = s->kind == STEP_ATTEND ? &s->attend : &s->sparse_attend.attend;
        const cache *c = a->cache;
        snprintf(text, capacity, "%s %d/%dx%d%s", quant_describe(c->key_type)->name, a->heads, c->heads, c->key_size,
                 c->window ? " window" : "");
    } else if (w) {
        snprintf(text, capacity, "%s %dx%d", quant_describe(w->type)->name, w->inputs, w->outputs);
    } else {
        snprintf(text, capacity, "%d", s->out.width);
    }
}

static hearth_step describe_step(hearth_model *m, const step *s)
{
    const weight *largest = largest_weight(s);
    describe_shape(s, m->step_shape, sizeof m->step_shape);
    return (hearth_step){.name = step_name(s->kind),
                         .weight = largest ? largest->name : "",
                         .shape = m->step_shape,
                         .layer = s->layer,
                         .weight_bytes = step_weight_bytes(s)};
}

static const hearth_step *policy_step_at(hearth_model *m, int index)
{
    const policy *p = m->policy;
    const plan *all = p->network->network.plan;
    if (!p->lock || index < 0 || index >= all->step_count)
        return NULL;
    monitor_lock(p->lock);
    m->step = describe_step(m, &all->steps[index]);
    m->step.device = m->info.device;
    m->step.total_us = p->step_us[index];
    m->step.phase = policy_phase_names[all->values[all->steps[index].out.id].phase];
    monitor_unlock(p->lock);
    return &m->step;
}

const hearth_step *hearth_profile_at(hearth_model *m, int index)
{
    if (m->policy)
        return policy_step_at(m, index);
    const placement *where = &m->where;
    if (!m->requests || index < 0 || index >= plan_steps_run(where->whole, false).end)
        return NULL;
    const stage *part = &where->stages[where->stage_count - 1];
    while (part->first_step > index)
        part--;
    const step *s = &where->whole->steps[index];
    scheduler_pause(m->requests);
    m->step = describe_step(m, s);
    m->step.device = part->device->device.name;
    m->step.cache_bytes = step_cache_bytes(s, state_length(runner_state(m->steps), 0));
    m->step.total_us = m->step_us[index];
    scheduler_resume(m->requests);
    return &m->step;
}

void hearth_profile_reset(hearth_model *m)
{
    const policy *p = m->policy;
    if (p && p->lock) {
        monitor_lock(p->lock);
        memset(p->step_us, 0, (size_t)p->network->network.plan->step_count * sizeof *p->step_us);
        monitor_unlock(p->lock);
    }
    if (m->requests)
        memset(m->step_us, 0, (size_t)m->where.whole->step_count * sizeof *m->step_us);
}
