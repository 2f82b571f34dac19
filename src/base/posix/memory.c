/* Memory from the system. */
#include "base/aligned.h"
#include "base/file.h"
#include "base/machine.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

void *aligned_allocate(size_t alignment, size_t byte_count)
{
    return aligned_alloc(alignment, byte_count);
}

void aligned_free(void *memory)
{
    free(memory);
}

void *machine_allocate(size_t byte_count, machine_pages pages)
{
    size_t slack = pages != PAGES_SPARSE && byte_count >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    if (byte_count > SIZE_MAX / 2)
        return NULL;
    byte_count = ROUND_UP(byte_count, (size_t)sysconf(_SC_PAGESIZE));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (pages != PAGES_HUGE ? MAP_NORESERVE : 0);
    char *memory = mmap(NULL, byte_count + slack, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (slack) {
        size_t before = -(uintptr_t)memory % slack;
        if (before)
            munmap(memory, before);
        memory += before;
        munmap(memory + byte_count, slack - before);
    }
    madvise(memory, byte_count, slack ? MADV_HUGEPAGE : MADV_NOHUGEPAGE); /* only a hint */
    return memory;
}

void machine_free(void *memory, size_t byte_count)
{
    if (memory)
        munmap(memory, byte_count);
}

void machine_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void file_release_pages(const void *data, size_t byte_count)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t lead = (page_bytes - (uintptr_t)data % page_bytes) % page_bytes;
    if (byte_count >= lead + page_bytes)
        madvise((char *)data + lead, (byte_count - lead) / page_bytes * page_bytes, MADV_DONTNEED);
}

void file_expect_pages(const void *data, size_t byte_count)
{
    size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - lead, lead + byte_count, MADV_WILLNEED);
}
