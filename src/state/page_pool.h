/* Hands out the numbers of equal, reference-counted cache pages. The pages themselves belong to a backend.
 * One thread at a time. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct page_pool page_pool;

page_pool *page_pool_open(int page_count, error *err);
void page_pool_close(page_pool *pool);

int page_pool_spare(const page_pool *pool);

/* A spare page, of which there must be one, with one reference. The page that was dropped last comes first, so that
 * memory that was never needed is never touched. */
int32_t page_pool_take(page_pool *pool);

/* Add and remove a reference. A page is spare again once it has none. */
void page_pool_hold(page_pool *pool, int32_t page);
void page_pool_drop(page_pool *pool, int32_t page);
