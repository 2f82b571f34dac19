/* Stands in for the Vulkan loader at REAL_LOADER. The call FAULTY_CALL fails from its use number FAULTY_FROM on:
 * vkQueueSubmit as on a lost device, vkAllocateMemory as in a full memory. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

typedef void *find_call(void *instance, const char *name);
typedef int four_word_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t); /* as both of them are */

static four_word_call *real_call;
static int failure;
static atomic_long uses_left;

static int faulty_call(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    return uses_left-- > 0 ? real_call(a, b, c, d) : failure;
}

find_call vkGetInstanceProcAddr;

void *vkGetInstanceProcAddr(void *instance, const char *name)
{
    const char *faulty = getenv("FAULTY_CALL"), *from = getenv("FAULTY_FROM");
    find_call *find = (find_call *)dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
    if (!faulty || !from || strcmp(name, faulty) != 0)
        return find(instance, name);
    real_call = (four_word_call *)find(instance, name);
    failure = strcmp(name, "vkQueueSubmit") == 0 ? DEVICE_LOST : OUT_OF_DEVICE_MEMORY;
    uses_left = strtol(from, NULL, 10);
    return (void *)faulty_call;
}
