/* What follows from a plan's steps: lifetimes, the lists of weights and caches, and parts. */
#include "plan/draft.h"

#include <assert.h>
#include <string.h>

/* Both give the count if the list lacks the entry. */
static int find_weight(const plan *p, const weight *w)
{
    int i = 0;
    while (i < p->weight_count && p->weights[i] != w)
        i++;
    return i;
}

static int find_cache(const plan *p, const cache *c)
{
    int i = 0;
    while (i < p->cache_count && p->caches[i] != c)
        i++;
    return i;
}

int plan_weight_index(const plan *p, const weight *w)
{
    int index = find_weight(p, w);
    assert(index < p->weight_count);
    return index;
}

int plan_cache_index(const plan *p, const cache *c)
{
    int index = find_cache(p, c);
    assert(index < p->cache_count);
    return index;
}

size_t plan_held_bytes(const plan *p, const weight *w)
{
    for (const step *s = p->steps; w->mapped && s < p->steps + p->step_count; s++)
        if (s->kind == STEP_LOOKUP && s->lookup.table == w)
            return 0;
    return weight_bytes(w);
}

static bool writes_output(const plan *p, const step *s)
{
    for (int i = 0; i < p->output_count; i++)
        if (p->outputs[i].id == s->out.id)
            return true;
    return false;
}

step_range plan_upkeep(const plan *p)
{
    int end = plan_steps_run(p, false).end, first = end;
    while (first > 0 && !writes_output(p, &p->steps[first - 1]))
        first--;
    return (step_range){first, end};
}

static void find_lifetimes(const plan *p, value_info *values)
{
    for (int id = 0; id < p->value_count; id++) {
        values[id].born = values[id].last_use = p->step_count;
        values[id].only_given = true;
    }
    for (int i = 0; i < p->input_count; i++)
        values[p->inputs[i].id].born = values[p->inputs[i].id].last_use = -1;
    for (int i = 0; i < p->step_count; i++) {
        step_parts parts = step_list_parts(&p->steps[i]);
        for (int j = 0; j < parts.value_count; j++) {
            values[parts.values[j].id].last_use = i;
            values[parts.values[j].id].only_given &= p->steps[i].kind == STEP_EMBED;
        }
        value_info *out = &values[p->steps[i].out.id];
        out->born = MIN(out->born, i);
        out->last_use = i;
    }
    for (int i = 0; i < p->output_count; i++) {
        values[p->outputs[i].id].last_use = p->step_count;
        values[p->outputs[i].id].only_given = false;
    }
}

bool draft_complete(plan *p, value_info *values, arena *memory, error *err)
{
    find_lifetimes(p, values);
    p->values = values;

    const weight **weights = arena_alloc(memory, (size_t)p->step_count * MAX_STEP_PARTS, sizeof(const weight *));
    const cache **caches = arena_alloc(memory, (size_t)p->step_count * 2, sizeof(const cache *));
    if (!weights || !caches)
        return FAIL_NO_MEMORY(err);
    p->weights = weights;
    p->caches = caches;
    p->weight_count = p->cache_count = 0;
    for (int i = 0; i < p->step_count; i++) {
        step_parts parts = step_list_parts(&p->steps[i]);
        for (int j = 0; j < parts.weight_count; j++)
            if (find_weight(p, parts.weights[j]) == p->weight_count)
                weights[p->weight_count++] = parts.weights[j];
        for (int j = 0; j < parts.cache_count; j++)
            if (find_cache(p, parts.caches[j]) == p->cache_count)
                caches[p->cache_count++] = parts.caches[j];
    }
    return true;
}

/* The values that cross the cut before step `cut`, by rising id. */
static bool list_live(const plan *p, int cut, value ports[MAX_PORTS], int *count, error *err)
{
    *count = 0;
    for (int id = 1; id < p->value_count; id++) {
        if (p->values[id].born >= cut || p->values[id].last_use < cut)
            continue;
        if (*count == MAX_PORTS)
            return FAIL(err, HEARTH_UNSUPPORTED, "cannot cut the model in layer %d: over %d values cross the cut",
                        p->steps[cut].layer, MAX_PORTS);
        ports[(*count)++] = (value){.id = id, .width = p->values[id].width};
    }
    return true;
}

static bool owns_its_caches(const plan *part, const plan *p, int first, int end, error *err)
{
    for (int i = 0; i < p->step_count; i++) {
        if (i >= first && i < end)
            continue;
        step_parts parts = step_list_parts(&p->steps[i]);
        for (int j = 0; j < parts.cache_count; j++)
            if (find_cache(part, parts.caches[j]) < part->cache_count)
                return FAIL(err, HEARTH_UNSUPPORTED,
                            "cannot cut the model at layer %d: layer %d shares a cache across the cut",
                            p->steps[i < first ? first : end].layer, p->steps[i].layer);
    }
    return true;
}

const plan *plan_part(const plan *p, int first, int end, arena *memory, error *err)
{
    assert(first >= 0 && first < end && end <= p->step_count && !p->later_phases);
    assert((end == p->step_count ? first : end) < plan_steps_run(p, false).end);
    plan *part = arena_alloc(memory, 1, sizeof *part);
    value_info *values = arena_alloc(memory, (size_t)p->value_count, sizeof *values);
    if (!part || !values) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memcpy(values, p->values, (size_t)p->value_count * sizeof *values);
    *part = *p;
    part->steps = p->steps + first;
    part->step_count = end - first;
    part->draft_steps = end == p->step_count ? p->draft_steps : 0;
    bool made = (first == 0 || list_live(p, first, part->inputs, &part->input_count, err)) &&
                (end == p->step_count || list_live(p, end, part->outputs, &part->output_count, err)) &&
                draft_complete(part, values, memory, err) && owns_its_caches(part, p, first, end, err);
    return made ? part : NULL;
}
