/* The Vulkan calls that the layer makes, found at run time, and what its files share. */
#pragma once

#include "backend/shader/device_core.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* clang-format off */
#define VULKAN_CALLS(X) \
    X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory) X(vkBeginCommandBuffer) \
    X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatch) \
    X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) \
    X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDescriptorPool) \
    X(vkCreateDescriptorSetLayout) X(vkCreateDevice) X(vkCreateFence) X(vkCreatePipelineCache) \
    X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) \
    X(vkDestroyDescriptorPool) X(vkDestroyDescriptorSetLayout) X(vkDestroyDevice) X(vkDestroyFence) \
    X(vkDestroyPipeline) X(vkDestroyPipelineCache) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) \
    X(vkDestroyShaderModule) X(vkDeviceWaitIdle) X(vkEndCommandBuffer) X(vkEnumerateDeviceExtensionProperties) \
    X(vkEnumeratePhysicalDevices) X(vkFreeMemory) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
    X(vkGetFenceStatus) X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2) \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) \
    X(vkGetQueryPoolResults) X(vkMapMemory) X(vkQueueSubmit) X(vkResetCommandPool) X(vkResetFences) \
    X(vkUpdateDescriptorSets) X(vkWaitForFences)
/* clang-format on */

#define DECLARE_CALL(name) extern PFN_##name name;
VULKAN_CALLS(DECLARE_CALL)
DECLARE_CALL(vkGetMemoryHostPointerPropertiesEXT)

/* A physical device that can run the shaders. */
struct adapter {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    device_traits traits;                       /* with every feature that it has */
    uint32_t families[QUEUE_COUNT], stamp_bits; /* the families may be the same */
    bool has_budget, sizes_subgroups;
};

static inline uint32_t adapter_family_count(const adapter *a)
{
    return a->families[QUEUE_COPIES] == a->families[QUEUE_MAIN] ? 1 : QUEUE_COUNT;
}

/* adapters.c. Any thread may call. */
size_t adapter_excess_bytes(const adapter *a);
VkResult adapter_start(const adapter *a, unsigned features, VkDevice *handle);

/* Ranges of a buffer that stand in for those that a dispatch leaves out. Each is written once between two barriers at
 * most, as far as a checker can tell. */
enum { SPARE_RANGES = 4096 };

struct device {
    device_core core;
    const adapter *adapter;
    VkDevice handle;
    VkQueue queues[QUEUE_COUNT];
    VkPhysicalDeviceMemoryProperties memory;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    buffer *spare;
    atomic_bool is_stuck; /* on a list, which may still use any object: so none is destroyed */

    VkPipelineCache cache;
    size_t stored_count, stored_bytes; /* when the cache was last written */
};

struct buffer {
    device *owner;
    VkBuffer handle;
    VkDeviceMemory memory;
    uint8_t *data;
};

/* device.c. True if `result` is a success. The first fills `err`, and the second fails the device. */
bool vulkan_check(VkResult result, const char *doing, error *err);
bool device_check(device *d, VkResult result, const char *doing);

/* pipelines.c */
bool pipelines_open(device *d, error *err);
void pipelines_close(device *d);
