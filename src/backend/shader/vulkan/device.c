/* An open device, its failures and its memory. */
#include "backend/shader/vulkan/api.h"

#include <stdio.h>
#include <stdlib.h>

bool vulkan_check(VkResult result, const char *doing, error *err)
{
    switch (result) {
    case VK_ERROR_DEVICE_LOST:
        return FAIL(err, HEARTH_DEVICE,
                    "the GPU was lost while %s: its driver reset it, or it was removed. Load the model again", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return FAIL(err, HEARTH_NO_MEMORY, "the GPU's memory is full (%s): try a lower -c or -ngl", doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return FAIL(err, HEARTH_NO_MEMORY, "the Vulkan driver ran out of host memory while %s", doing);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return FAIL(err, HEARTH_DEVICE, "no Vulkan driver is installed");
    default:
        return result >= 0 || FAIL(err, HEARTH_DEVICE, "Vulkan error %d while %s", (int)result, doing);
    }
}

bool device_check(device *d, VkResult result, const char *doing)
{
    error why;
    if (!vulkan_check(result, doing, &why))
        device_fail(d, &why);
    return result >= 0;
}

static bool start(device *d, unsigned features, error *err)
{
    if (!device_core_open(d, err) ||
        !vulkan_check(adapter_start(d->adapter, features, &d->handle), "opening the device", err))
        return false;
    for (int i = 0; i < QUEUE_COUNT; i++)
        vkGetDeviceQueue(d->handle, d->adapter->families[i], 0, d->queues + i);
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    vkGetPhysicalDeviceMemoryProperties2(d->adapter->handle, &memory);
    d->memory = memory.memoryProperties;
    d->spare = buffer_open(d, MEMORY_DEVICE, (size_t)SPARE_RANGES * RANGE_ALIGNMENT, err);
    return d->spare && pipelines_open(d, err);
}

device *device_open(int index, unsigned allowed, device_info *info, device_traits *traits, error *err)
{
    device *d = calloc(1, sizeof *d);
    if (!d) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    d->adapter = adapter_at(index);
    *traits = d->adapter->traits;
    if (!start(d, traits->features & allowed, err)) {
        device_close(d);
        return NULL;
    }
    *info = adapter_describe(d->adapter);
    return d;
}

void device_close(device *d)
{
    if (!d)
        return;
    if (d->handle && !d->is_stuck) {
        vkDeviceWaitIdle(d->handle);
        pipelines_close(d);
    }
    buffer_close(d->spare);
    device_core_close(d);
    if (d->handle && !d->is_stuck)
        vkDestroyDevice(d->handle, NULL);
    free(d);
}

size_t device_excess_bytes(device *d)
{
    return adapter_excess_bytes(d->adapter);
}

size_t device_free_bytes(device *d)
{
    return adapter_describe(d->adapter).free_bytes;
}

/* ---- Memory ---- */

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

typedef struct memory_wish {
    VkMemoryPropertyFlags with, without;
} memory_wish;

/* Tries each type that fits, in the order of the wishes, which end with an empty one. */
static VkResult allocate(buffer *b, VkMemoryAllocateInfo info, uint32_t types, const memory_wish *wishes)
{
    const device *d = b->owner;
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (const memory_wish *wish = wishes; wish->with; wish++) {
        for (uint32_t i = 0; i < d->memory.memoryTypeCount; i++) {
            VkMemoryType type = d->memory.memoryTypes[i];
            if (!(types >> i & 1) || (type.propertyFlags & (wish->with | wish->without)) != wish->with ||
                type.propertyFlags & ~(VkFlags)(LOCAL | VISIBLE | CACHED) ||
                info.allocationSize > d->memory.memoryHeaps[type.heapIndex].size)
                continue;
            info.memoryTypeIndex = i;
            result = vkAllocateMemory(d->handle, &info, NULL, &b->memory);
            if (result != VK_SUCCESS) {
                b->memory = VK_NULL_HANDLE;
                continue;
            }
            if (!b->data && (wish->with & VISIBLE))
                result = vkMapMemory(d->handle, b->memory, 0, VK_WHOLE_SIZE, 0, (void **)&b->data);
            return result < 0 ? result : vkBindBufferMemory(d->handle, b->handle, b->memory, 0);
        }
    }
    return result;
}

/* With `host`, the buffer is that memory. */
static VkResult create(buffer *b, memory_kind kind, size_t byte_count, void *host)
{
    /* A card's own memory never overflows into the host's, where it would be slow without a word. */
    static const memory_wish own[] = {{LOCAL, VISIBLE}, {LOCAL}, {0}};
    static const memory_wish shared[] = {{LOCAL | VISIBLE}, {VISIBLE}, {LOCAL}, {0}};
    static const memory_wish on_host[] = {{VISIBLE | CACHED, LOCAL}, {VISIBLE | CACHED}, {VISIBLE}, {0}};
    const device *d = b->owner;
    const VkExternalMemoryHandleTypeFlagBits of_host = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL, of_host};
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, host ? &external : NULL, .size = byte_count,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    info.queueFamilyIndexCount = adapter_family_count(d->adapter);
    info.pQueueFamilyIndices = d->adapter->families;
    info.sharingMode = info.queueFamilyIndexCount > 1 ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE;
    VkResult result = vkCreateBuffer(d->handle, &info, NULL, &b->handle);
    if (result < 0)
        return result;
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(d->handle, b->handle, &needs);
    VkImportMemoryHostPointerInfoEXT import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, of_host,
                                               host};
    if (host) {
        VkMemoryHostPointerPropertiesEXT fits = {VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
        result = vkGetMemoryHostPointerPropertiesEXT(d->handle, of_host, host, &fits);
        if (result < 0)
            return result;
        needs.memoryTypeBits &= fits.memoryTypeBits;
        b->data = host;
    }
    bool is_card = d->adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    return allocate(b,
                    (VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, host ? &import : NULL, needs.size},
                    needs.memoryTypeBits,
                    kind == MEMORY_HOST ? on_host
                    : is_card           ? own
                                        : shared);
}

static buffer *open_buffer(device *d, memory_kind kind, size_t byte_count, void *host, error *err)
{
    buffer *b = calloc(1, sizeof *b);
    if (!b) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    b->owner = d;
    char doing[64];
    snprintf(doing, sizeof doing, "allocating %zu MiB%s", DIVIDE_UP(byte_count, (size_t)1 << 20),
             kind == MEMORY_HOST ? " on the host" : "");
    if (vulkan_check(create(b, kind, byte_count, host), doing, err))
        return b;
    buffer_close(b);
    return NULL;
}

buffer *buffer_open(device *d, memory_kind kind, size_t byte_count, error *err)
{
    return open_buffer(d, kind, byte_count, NULL, err);
}

buffer *buffer_import(device *d, void *memory, size_t byte_count, error *err)
{
    return open_buffer(d, MEMORY_HOST, byte_count, memory, err);
}

void buffer_close(buffer *b)
{
    if (!b)
        return;
    if (!b->owner->is_stuck) {
        vkDestroyBuffer(b->owner->handle, b->handle, NULL);
        vkFreeMemory(b->owner->handle, b->memory, NULL);
    }
    free(b);
}

uint8_t *buffer_data(buffer *b)
{
    return b->data;
}
