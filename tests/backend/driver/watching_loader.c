/* Stands in for the Vulkan loader at REAL_LOADER, and gives every device the vendor VENDOR. It tells of each use of a
 * pipeline that was made while another thread submitted work, and makes pipelines slowly so that some are. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

enum { MOST_PIPELINES = 4096, VENDOR_AT = 6 /* words into VkPhysicalDeviceProperties2 */ };

typedef void *find_call(void *instance, const char *name);
typedef int word_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static word_call *real_describe, *real_submit, *real_make, *real_bind;
static atomic_long submissions;

static struct {
    atomic_uintptr_t handle; /* a later pipeline may have it again */
    atomic_bool overlapped;
} made[MOST_PIPELINES];
static atomic_int made_count;

static void describe(uintptr_t device, uint32_t *properties)
{
    real_describe(device, (uintptr_t)properties, 0, 0, 0, 0);
    const char *vendor = getenv("VENDOR");
    if (vendor)
        properties[VENDOR_AT] = (uint32_t)strtoul(vendor, NULL, 16);
}

static int submit(uintptr_t queue, uintptr_t count, uintptr_t work, uintptr_t fence)
{
    submissions++;
    return real_submit(queue, count, work, fence, 0, 0);
}

static int make(uintptr_t device, uintptr_t cache, uintptr_t count, uintptr_t info, uintptr_t allocator,
                uintptr_t *handle)
{
    long before = submissions;
    for (int ms = 0; ms < 50 && submissions == before; ms++)
        (void)thrd_sleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    int result = real_make(device, cache, count, info, allocator, (uintptr_t)handle), at = made_count++;
    if (at >= MOST_PIPELINES)
        abort();
    made[at].overlapped = submissions != before;
    made[at].handle = *handle;
    return result;
}

static void bind_pipeline(uintptr_t commands, uintptr_t point, uintptr_t handle)
{
    int at = made_count - 1;
    while (made[at].handle != handle)
        at--;
    if (made[at].overlapped)
        (void)fputs("this pipeline was made during a submission\n", stderr);
    real_bind(commands, point, handle, 0, 0, 0);
}

find_call vkGetInstanceProcAddr;

void *vkGetInstanceProcAddr(void *instance, const char *name)
{
    const struct {
        const char *name;
        word_call **real;
        void *own;
    } watched[] = {{"vkGetPhysicalDeviceProperties2", &real_describe, (void *)describe},
                   {"vkQueueSubmit", &real_submit, (void *)submit},
                   {"vkCreateComputePipelines", &real_make, (void *)make},
                   {"vkCmdBindPipeline", &real_bind, (void *)bind_pipeline}};
    find_call *find = (find_call *)dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
    for (size_t i = 0; i < sizeof watched / sizeof *watched; i++) {
        if (strcmp(name, watched[i].name) == 0) {
            *watched[i].real = (word_call *)find(instance, name);
            return watched[i].own;
        }
    }
    return find(instance, name);
}
