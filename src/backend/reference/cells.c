/* Paged caches. A page is its cells in order, a cell its heads, and a head its key and then its value. */
#include "backend/reference/steps.h"

#include <assert.h>
#include <string.h>

enum { CHUNK = 256 }; /* values that are converted at a time: whole blocks of every cache type */

static size_t key_bytes(const cache *c)
{
    return cache_cell_bytes(c, false);
}

static size_t head_bytes(const cache *c)
{
    return key_bytes(c) + cache_cell_bytes(c, true);
}

size_t reference_page_bytes(const cache *c)
{
    return head_bytes(c) * (size_t)c->heads * (size_t)cache_page_cells(c);
}

void reference_copy_page(const cache *c, void *memory, const cache_copy *copy)
{
    char *own = (char *)memory + (size_t)copy->unit * reference_page_bytes(c);
    for (int i = 0; i < cache_page_cells(c) * c->heads * 2; i++) {
        bool of_values = i % 2;
        char *stored = (char *)copy->stored + cache_cell_at(c, of_values, i / 2 % c->heads, i / 2 / c->heads);
        memcpy(copy->to_device ? own : stored, copy->to_device ? stored : own, cache_cell_bytes(c, of_values));
        own += cache_cell_bytes(c, of_values);
    }
}

static char *find_head(const run_view *run, cell_place at)
{
    const cache *c = at.cache;
    assert(at.index / PAGE_CELLS < run->limits->table_length);
    const int32_t *table = run->batch->pages[c->pool] + (size_t)at.sequence * (size_t)run->limits->table_length;
    int32_t page = table[at.index / PAGE_CELLS];
    assert(page >= 0 && page < run->limits->pages[c->pool]);
    size_t cell = (size_t)page * (size_t)cache_page_cells(c) + (size_t)cache_cells_filled(c, at.index % PAGE_CELLS);
    char *memory = run->caches[plan_cache_index(run->plan, c)];
    return memory + (cell * (size_t)c->heads + (size_t)at.head) * head_bytes(c);
}

static void encode(quant_type type, const double *x, int count, char *stored)
{
    float floats[CHUNK];
    for (int first = 0; first < count; first += CHUNK) {
        int length = MIN(CHUNK, count - first);
        for (int i = 0; i < length; i++)
            floats[i] = (float)x[first + i];
        quant_describe(type)->encode(floats, stored + quant_bytes(type, (size_t)first), (size_t)length);
    }
}

static void decode(quant_type type, const char *stored, int count, double *x)
{
    float floats[CHUNK];
    for (int first = 0; first < count; first += CHUNK) {
        int length = MIN(CHUNK, count - first);
        quant_describe(type)->decode(stored + quant_bytes(type, (size_t)first), floats, (size_t)length);
        for (int i = 0; i < length; i++)
            x[first + i] = floats[i];
    }
}

void cell_write(const run_view *run, cell_place at, const double *key, const double *contents)
{
    const cache *c = at.cache;
    char *stored = find_head(run, at);
    encode(c->key_type, key, c->key_size, stored);
    if (!c->value_in_key)
        encode(c->value_type, contents, c->value_size, stored + key_bytes(c));
}

void cell_read(const run_view *run, cell_place at, double *key, double *contents)
{
    const cache *c = at.cache;
    const char *stored = find_head(run, at);
    decode(c->key_type, stored, c->key_size, key);
    if (!c->value_in_key)
        decode(c->value_type, stored + key_bytes(c), c->value_size, contents);
}
