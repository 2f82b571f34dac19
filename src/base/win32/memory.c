/* Memory from the system. */
#include "base/aligned.h"
#include "base/file.h"
#include "base/machine.h"

#include <malloc.h>
#include <windows.h>

enum { PAGE_BYTES = 4096 };

void *aligned_allocate(size_t alignment, size_t byte_count)
{
    return _aligned_malloc(byte_count, alignment);
}

void aligned_free(void *memory)
{
    _aligned_free(memory);
}

/* Large pages need a privilege that users do not have. */
void *machine_allocate(size_t byte_count, machine_pages pages)
{
    (void)pages;
    return VirtualAlloc(NULL, byte_count, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void machine_free(void *memory, size_t byte_count)
{
    (void)byte_count;
    if (memory)
        VirtualFree(memory, 0, MEM_RELEASE);
}

void machine_trim_heap(void)
{
    HeapCompact(GetProcessHeap(), 0);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void file_release_pages(const void *data, size_t byte_count)
{
    size_t lead = -(uintptr_t)data % PAGE_BYTES;
    if (byte_count >= lead + PAGE_BYTES)
        VirtualUnlock((char *)data + lead, (byte_count - lead) / PAGE_BYTES * PAGE_BYTES);
}

void file_expect_pages(const void *data, size_t byte_count)
{
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &(WIN32_MEMORY_RANGE_ENTRY){(void *)data, byte_count}, 0);
}
