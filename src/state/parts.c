#include "state/tree.h"

#include "base/log.h"

#include <string.h>

static int part_of(const cache *c)
{
    return c->kind == CACHE_PAGED ? c->pool : CHECKPOINT;
}

void parts_measure(memory *m)
{
    for (const memory_stage *s = m->setup.stages; s < m->setup.stages + m->setup.stage_count; s++) {
        for (int i = 0; i < s->steps->cache_count; i++) {
            const cache *c = s->steps->caches[i];
            m->part_bytes[part_of(c)] += cache_stored_bytes(c);
            m->needs_checkpoints |= cache_is_recurrent(c) || c->window;
        }
    }
}

bool parts_copy(const memory *m, int part, const cache_copy *copy)
{
    cache_copy one = *copy;
    for (const memory_stage *s = m->setup.stages; s < m->setup.stages + m->setup.stage_count; s++) {
        for (one.cache = 0; one.cache < s->steps->cache_count; one.cache++) {
            const cache *c = s->steps->caches[one.cache];
            error why;
            if (part_of(c) != part)
                continue;
            if (!s->device->copy_cache(s->compiled, &one, &why)) {
                log_line(LOG_NOTICE, "a part of a conversation was lost: %s", why.message);
                return false;
            }
            one.stored = (char *)one.stored + cache_stored_bytes(c);
        }
    }
    return true;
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
