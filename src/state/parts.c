#include "state/tree.h"

#include "base/log.h"

#include <string.h>

static int part_of(const cache *c)
{
    return c->kind == CACHE_PAGED ? c->pool : CHECKPOINT;
}

size_t memory_part_bytes(const memory_stage *stages, int stage_count, int part)
{
    size_t total = 0;
    for (const memory_stage *s = stages; s < stages + stage_count; s++)
        for (int i = 0; i < s->steps->cache_count; i++)
            total += part_of(s->steps->caches[i]) == part ? cache_stored_bytes(s->steps->caches[i]) : 0;
    return total;
}

bool memory_copy_part(const memory_stage *stages, int stage_count, int part, const cache_copy *copy, error *err)
{
    cache_copy one = *copy;
    for (const memory_stage *s = stages; s < stages + stage_count; s++) {
        for (one.cache = 0; one.cache < s->steps->cache_count; one.cache++) {
            const cache *c = s->steps->caches[one.cache];
            if (part_of(c) != part)
                continue;
            if (!s->device->copy_cache(s->compiled, &one, err))
                return false;
            one.stored = (char *)one.stored + cache_stored_bytes(c);
        }
    }
    return true;
}

void parts_measure(memory *m)
{
    for (int part = 0; part < PART_COUNT; part++)
        m->part_bytes[part] = memory_part_bytes(m->setup.stages, m->setup.stage_count, part);
    for (const memory_stage *s = m->setup.stages; s < m->setup.stages + m->setup.stage_count; s++)
        for (int i = 0; i < s->steps->cache_count; i++)
            m->needs_checkpoints |= cache_is_recurrent(s->steps->caches[i]) || s->steps->caches[i]->window;
}

void parts_begin_copy(const memory *m, int part, const cache_copy *copy, receipt *outcome)
{
    const courier *c = m->setup.courier;
    error why = {HEARTH_DEVICE};
    *outcome = (receipt){0};
    if (c && m->part_bytes[part])
        c->copy(c->context, part, copy, outcome);
    else if (!memory_copy_part(m->setup.stages, m->setup.stage_count, part, copy, &why))
        outcome->failure = why;
}

bool parts_end_copy(const memory *m, const receipt *outcome)
{
    const courier *c = m->setup.courier;
    if (outcome->is_pending)
        c->await(c->context, outcome);
    if (outcome->failure.status && !(c && c->is_cut_off(c->context)))
        log_line(LOG_NOTICE, "a part of a conversation was lost: %s", outcome->failure.message);
    return !outcome->failure.status;
}

bool parts_copy(const memory *m, int part, const cache_copy *copy)
{
    receipt outcome;
    parts_begin_copy(m, part, copy, &outcome);
    return parts_end_copy(m, &outcome);
}

void parts_blank(const memory *m, int part, void *stored, int cells)
{
    char *at = stored;
    for (const memory_stage *s = m->setup.stages; s < m->setup.stages + m->setup.stage_count; s++) {
        for (int i = 0; part != CHECKPOINT && cells < PAGE_CELLS && i < s->steps->cache_count; i++) {
            const cache *c = s->steps->caches[i];
            if (part_of(c) != part)
                continue;
            int filled = cache_cells_filled(c, cells);
            for (int run = 0; run < 2 * c->heads; run++)
                memset(at + cache_cell_at(c, run % 2, run / 2, filled), 0,
                       (size_t)(cache_page_cells(c) - filled) * cache_cell_bytes(c, run % 2));
            at += cache_stored_bytes(c);
        }
    }
}
