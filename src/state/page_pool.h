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

/* The same for a reference that only keeps a page for later. */
void page_pool_keep(page_pool *pool, int32_t page);
void page_pool_release(page_pool *pool, int32_t page);

/* Whether it has references of the first kind. */
bool page_pool_is_used(const page_pool *pool, int32_t page);
