#include "state/page_pool.h"

#include <assert.h>
#include <stdlib.h>

struct page_pool {
    int page_count, spare_count;
    int32_t *references, *kept; /* of both kinds, and of the second */
    int32_t spare[];            /* a stack, followed by those two */
};

page_pool *page_pool_open(int page_count, error *err)
{
    page_pool *pool = calloc(1, sizeof *pool + 3 * (size_t)page_count * sizeof(int32_t));
    if (!pool) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    pool->page_count = pool->spare_count = page_count;
    pool->references = pool->spare + page_count;
    pool->kept = pool->references + page_count;
    for (int i = 0; i < page_count; i++)
        pool->spare[i] = page_count - 1 - i;
    return pool;
}

void page_pool_close(page_pool *pool)
{
    free(pool);
}

int page_pool_spare(const page_pool *pool)
{
    return pool->spare_count;
}

int32_t page_pool_take(page_pool *pool)
{
    assert(pool->spare_count > 0);
    int32_t page = pool->spare[--pool->spare_count];
    pool->references[page] = 1;
    return page;
}

void page_pool_hold(page_pool *pool, int32_t page)
{
    assert(page >= 0 && page < pool->page_count && pool->references[page] > 0);
    pool->references[page]++;
}

void page_pool_drop(page_pool *pool, int32_t page)
{
    assert(page >= 0 && page < pool->page_count && pool->references[page] > 0);
    if (--pool->references[page] == 0)
        pool->spare[pool->spare_count++] = page;
}

void page_pool_keep(page_pool *pool, int32_t page)
{
    page_pool_hold(pool, page);
    pool->kept[page]++;
}

void page_pool_release(page_pool *pool, int32_t page)
{
    pool->kept[page]--;
    page_pool_drop(pool, page);
}

bool page_pool_is_used(const page_pool *pool, int32_t page)
{
    return pool->references[page] > pool->kept[page];
}
