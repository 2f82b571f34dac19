/* Stands in for the Vulkan loader at REAL_LOADER. The call FAULTY_CALL fails from its use number FAULTY_FROM on:
 * vkQueueSubmit as on a lost device, vkAllocateMemory as in a full memory, and vkWaitForFences as on a GPU that hangs.
 * A real driver would then block in the calls that wait for the GPU; here they end the program. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT = 2, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

typedef void *find_call(void *instance, const char *name);
typedef int word_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t); /* none of them takes more */

static word_call *real_call, *real_idle, *real_free;
static int failure;
static atomic_long uses_left;

static int faulty_call(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e)
{
    if (uses_left-- > 0)
        return real_call(a, b, c, d, e);
    if (failure == TIMEOUT) /* so that a software rasterizer is not still at work as the program ends */
        real_idle(a, 0, 0, 0, 0);
    return failure;
}

static void refuse_if_hung(void)
{
    if (failure == TIMEOUT && uses_left < 0)
        abort();
}

static int wait_until_idle(uintptr_t device)
{
    refuse_if_hung();
    return real_idle(device, 0, 0, 0, 0);
}

static void free_memory(uintptr_t device, uintptr_t memory, uintptr_t allocator)
{
    refuse_if_hung();
    real_free(device, memory, allocator, 0, 0);
}

find_call vkGetInstanceProcAddr;

void *vkGetInstanceProcAddr(void *instance, const char *name)
{
    const char *faulty = getenv("FAULTY_CALL"), *from = getenv("FAULTY_FROM");
    find_call *find = (find_call *)dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
    if (strcmp(name, "vkDeviceWaitIdle") == 0) {
        real_idle = (word_call *)find(instance, name);
        return (void *)wait_until_idle;
    }
    if (strcmp(name, "vkFreeMemory") == 0) {
        real_free = (word_call *)find(instance, name);
        return (void *)free_memory;
    }
    if (!faulty || !from || strcmp(name, faulty) != 0)
        return find(instance, name);
    real_call = (word_call *)find(instance, name);
    failure = strcmp(name, "vkQueueSubmit") == 0     ? DEVICE_LOST
              : strcmp(name, "vkWaitForFences") == 0 ? TIMEOUT
                                                     : OUT_OF_DEVICE_MEMORY;
    uses_left = strtol(from, NULL, 10);
    return (void *)faulty_call;
}
