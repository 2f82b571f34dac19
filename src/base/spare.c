#include "base/spare.h"

#include "base/machine.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

static void touch_pages(void *context)
{
    spare *s = context;
    volatile char *block = s->block = machine_allocate(s->byte_count, PAGES_HUGE);
    for (size_t at = 0; block && at < s->byte_count; at += SMALLEST_PAGE_BYTES)
        block[at] = 0;
}

void spare_prepare(spare *s)
{
    if (s->byte_count && !s->worker)
        s->worker = thread_start(touch_pages, s, NULL);
}

static void *collect(spare *s)
{
    thread_join(s->worker);
    void *block = s->block;
    *s = (spare){s->byte_count};
    return block;
}

void *spare_take(spare *s)
{
    void *block = collect(s);
    spare_prepare(s);
    return block;
}

void spare_free(spare *s)
{
    machine_free(collect(s), s->byte_count);
}
