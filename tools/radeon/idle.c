#include "idle.h"

#include "backend/shader/program.h"
#include "backend/shader/vulkan/api.h"

#include <stdio.h>
#include <stdlib.h>

static PFN_vkGetBufferMemoryRequirements driver_needs;

struct command_list {
    device *owner;
};

static void VKAPI_CALL describe_memory(VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties2 *out)
{
    VkFlags all = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                  VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    out->memoryProperties =
        (VkPhysicalDeviceMemoryProperties){1, {{all}}, 1, {{(VkDeviceSize)1 << 40, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

static void VKAPI_CALL describe_needs(VkDevice handle, VkBuffer b, VkMemoryRequirements *out)
{
    driver_needs(handle, b, out);
    out->memoryTypeBits = 1;
}

static VkResult VKAPI_CALL allocate(VkDevice handle, const VkMemoryAllocateInfo *info,
                                    const VkAllocationCallbacks *none, VkDeviceMemory *memory)
{
    *memory = calloc(1, info->allocationSize);
    return *memory ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static void VKAPI_CALL release(VkDevice handle, VkDeviceMemory memory, const VkAllocationCallbacks *none)
{
    free(memory);
}

static VkResult VKAPI_CALL map(VkDevice handle, VkDeviceMemory memory, VkDeviceSize at, VkDeviceSize size,
                               VkFlags flags, void **data)
{
    *data = memory;
    return VK_SUCCESS;
}

static VkResult VKAPI_CALL bind_nothing(VkDevice handle, VkBuffer b, VkDeviceMemory memory, VkDeviceSize at)
{
    return VK_SUCCESS;
}

static VkResult VKAPI_CALL wait_for_nothing(VkDevice handle)
{
    return VK_SUCCESS;
}

void idle_begin(void)
{
    adapter_at(0); /* finds the calls */
    driver_needs = vkGetBufferMemoryRequirements;
    vkGetBufferMemoryRequirements = describe_needs;
    vkGetPhysicalDeviceMemoryProperties2 = describe_memory;
    vkAllocateMemory = allocate;
    vkFreeMemory = release;
    vkMapMemory = map;
    vkBindBufferMemory = bind_nothing;
    vkDeviceWaitIdle = wait_for_nothing;
}

bool program_upload(program *p, progress report, error *err)
{
    return true;
}

command_list *list_open(device *d, queue_kind queue, int stamps)
{
    command_list *list = malloc(sizeof *list);
    if (list)
        list->owner = d;
    else
        device_check(d, VK_ERROR_OUT_OF_HOST_MEMORY, "recording commands");
    return list;
}

void list_close(command_list *list)
{
    free(list);
}

/* Pipelines are made one at a time, so that the driver's report on each stands before its name. */
void make_no_pipeline_early(device *d, const pipeline_key *key) __asm__("__wrap_device_expect_pipeline");

void make_no_pipeline_early(device *d, const pipeline_key *key)
{
}

void list_dispatch(command_list *list, const device_dispatch *what)
{
    const pipeline_key *key = &what->pipeline;
    size_t known = list ? list->owner->core.pipelines.length : 0;
    if (!list || !pipeline_for(list->owner, key) || list->owner->core.pipelines.length == known)
        return;
    int count = MOST_CONSTANTS;
    while (count && !key->constants[count - 1])
        count--;
    fprintf(stderr, "\npipeline %s %d ", key->shader->name, key->threads);
    for (int i = 0; i < count; i++)
        fprintf(stderr, "%s%d", i ? "," : "", key->constants[i]);
    fputc('\n', stderr);
}

bool list_read_stamp(command_list *list, int index, double *us)
{
    *us = 1;
    return true;
}

/* clang-format off */
void list_restart(command_list *list) {}
void list_copy(command_list *list, range to, range from) {}
void list_clear(command_list *list, range what) {}
void list_barrier(command_list *list) {}
void list_stamp(command_list *list, int index) {}
void list_end(command_list *list) {}
void list_submit(command_list *list) {}
void list_wait(command_list *list) {}
/* clang-format on */
