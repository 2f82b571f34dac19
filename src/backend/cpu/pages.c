#include "backend/cpu/pages.h"

#include <string.h>

static head_view shape_of(const cache *c)
{
    head_view h = {.key_type = c->key_type,
                   .value_type = c->value_in_key ? c->key_type : c->value_type,
                   .key_size = ROUND_UP(c->key_size, GRAIN),
                   .value_size = ROUND_UP(c->value_size, GRAIN)};
    h.key_bytes = quant_bytes(h.key_type, (size_t)h.key_size);
    h.value_bytes = c->value_in_key ? h.key_bytes : quant_bytes(h.value_type, (size_t)h.value_size);
    h.page_bytes =
        (size_t)c->heads * (size_t)cache_page_cells(c) * (h.key_bytes + (c->value_in_key ? 0 : h.value_bytes));
    return h;
}

size_t cpu_page_bytes(const cache *c)
{
    return shape_of(c).page_bytes;
}

/* A cell here is the stored one, and zeros up to `own_bytes`. */
static void copy_cells(const cache_copy *copy, int count, uint8_t *own, size_t own_bytes, uint8_t *stored,
                       size_t stored_bytes)
{
    for (int cell = 0; cell < count; cell++, own += own_bytes, stored += stored_bytes) {
        memcpy(copy->to_device ? own : stored, copy->to_device ? stored : own, stored_bytes);
        if (copy->to_device)
            memset(own + stored_bytes, 0, own_bytes - stored_bytes);
    }
}

void cpu_copy_page(const cache *c, void *memory, const cache_copy *copy)
{
    head_view h = shape_of(c);
    int cells = cache_page_cells(c);
    uint8_t *own = (uint8_t *)memory + (size_t)copy->unit * h.page_bytes, *stored = copy->stored;
    for (int head = 0; head < c->heads; head++, own += h.page_bytes / (size_t)c->heads) {
        copy_cells(copy, cells, own, h.key_bytes, stored + cache_cell_at(c, false, head, 0),
                   cache_cell_bytes(c, false));
        if (!c->value_in_key)
            copy_cells(copy, cells, own + PAGE_CELLS * h.key_bytes, h.value_bytes,
                       stored + cache_cell_at(c, true, head, 0), cache_cell_bytes(c, true));
    }
}

paged paged_of(const step_run *run, const cache *c)
{
    return (paged){c, run->caches ? cache_memory(run, c) : NULL, shape_of(c), (size_t)cache_page_cells(c)};
}

head_view paged_view(const paged *p, const step_run *run, int r, int head)
{
    const cache *c = p->cache;
    head_view h = p->shape;
    h.keys = p->memory + (size_t)head * (h.page_bytes / (size_t)c->heads);
    h.values = c->value_in_key ? h.keys : h.keys + PAGE_CELLS * h.key_bytes;
    h.pages = run->batch->pages[c->pool] + (size_t)run->batch->rows[r].sequence * (size_t)run->limits->table_length;
    return h;
}
